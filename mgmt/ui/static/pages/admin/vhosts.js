import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { plural, visible } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { go, href, queryString } from '../../lib/location.js';
import { depthChart, history, messageRateChart } from '../../parts/chart.js';
import { openDialog } from '../../parts/dialog.js';
import { checkbox, field, input, row, select } from '../../parts/form.js';
import { addButton, badge, button, empty, inline, loaded, muted, name, page, sideBySide } from '../../parts/layout.js';
import { vhostLink } from '../../parts/links.js';
import { countCell, mainList, rateCell } from '../../parts/table.js';
import { allOf } from '../queues/list.js';
import { limitsCard } from './limits.js';
import { permissionCards } from './permissions.js';
import { checkNameIsFree } from './users.js';

/** @import { Resource } from '../../lib/live.js' */
/** @import { Exchange, Queue, VHost } from '../../lib/types.js' */

/** @param {VHost} vhost */
const marks = (vhost) => [vhost.protected_from_deletion && badge('protected'), vhost.tracing && badge('tracing', 'warning'), vhost.tags.map((tag) => badge(name(tag)))];

export const vhostsPage = () => page({ title: 'Vhosts', actions: addButton('New vhost', () => editVHost()) }, mainList({
  url: 'vhosts',
  noun: 'vhost',
  key: (/** @type {VHost} */ vhost) => vhost.name,
  whenEmpty: empty('There are no vhosts', 'A client needs one to connect to.'),
  columns: [
    { title: 'Name', sort: 'name', cell: (vhost) => inline(vhostLink(vhost.name), marks(vhost)) },
    { title: 'Description', class: 'optional', cell: (vhost) => muted(name(vhost.description)) },
    { title: 'Default type', class: 'extra', cell: (vhost) => muted(vhost.default_queue_type) },
    { title: 'Ready', sort: 'messages_ready', class: 'number', cell: (vhost) => countCell(vhost.messages_ready) },
    { title: 'Unacked', sort: 'messages_unacknowledged', class: 'number', cell: (vhost) => countCell(vhost.messages_unacknowledged) },
    { title: 'In', sort: 'message_stats.publish_details.rate', class: 'number optional', cell: (vhost) => rateCell(vhost.message_stats.publish_details) },
    { title: 'Out', sort: 'message_stats.deliver_get_details.rate', class: 'number optional', cell: (vhost) => rateCell(vhost.message_stats.deliver_get_details) },
  ],
}));

/** @param {string} id */
export function vhostPage(id) {
  /** @type {Resource<VHost>} */
  const resource = watch(path`vhosts/${id}` + queryString(history(true)));
  const { data } = resource;
  return page({
    title: id,
    parent: ['Vhosts', href(['vhosts'])],
    about: data && [marks(data), name(data.description)],
    actions: data && [
      button('Edit vhost', () => editVHost(data)),
      button('Delete', () => deleteVHost(data), { class: 'danger', disabled: data.protected_from_deletion }),
    ],
  }, loaded(resource, (vhost) => [
    sideBySide(depthChart(vhost, true), messageRateChart(vhost.message_stats, true)), permissionCards({ vhost: id }), limitsCard('vhost', id),
  ], 'There is no such vhost'));
}

/** @param {VHost} [vhost] */
function editVHost(vhost) {
  const form = {
    name: vhost?.name ?? '', description: vhost?.description ?? '', tags: vhost?.tags.join(', ') ?? '', type: vhost?.default_queue_type ?? '',
    guarded: vhost?.protected_from_deletion ?? false, tracing: vhost?.tracing ?? false,
  };
  const firstType = form.type;
  openDialog({
    title: vhost ? 'Edit vhost' : 'New vhost',
    action: vhost ? 'Save' : 'Create vhost',
    body: () => [
      field('Name', input(form, 'name', { required: true, disabled: Boolean(vhost) })),
      field('Description', input(form, 'description')),
      row(field('Tags', input(form, 'tags'), 'With commas between'), field('Default queue type', select(form, 'type', [['', 'The node’s default'], 'classic', 'quorum', 'stream']))),
      row(checkbox(form, 'guarded', 'Protect from deletion'), checkbox(form, 'tracing', 'Trace messages', 'Copies each to amq.rabbitmq.trace.')),
    ],
    async submit() {
      if (!vhost) await checkNameIsFree('vhosts', form.name, 'vhost');
      await request('PUT', path`vhosts/${form.name}`, {
        body: {
          description: form.description, tags: form.tags, tracing: form.tracing, protected_from_deletion: form.guarded,
          default_queue_type: form.type === firstType ? undefined : form.type,
        },
      });
      go(href(['vhosts', form.name]));
      return `The vhost ${form.name} is saved.`;
    },
  });
}

/** A vhost's own total lacks what is parked, dead or waiting in an exchange. @param {string} vhost */
function contents(vhost) {
  /** @type {Resource<Queue[]>} */
  const queues = watch(path`queues/${vhost}?columns=messages,messages_dlx,messages_parked`);
  /** @type {Resource<Exchange[]>} */
  const exchanges = watch(path`exchanges/${vhost}?columns=messages_delayed`);
  if (!queues.data || !exchanges.data) return h('strong', 'its queues with all their messages');
  const counts = [...queues.data.map(allOf), ...exchanges.data.map((exchange) => exchange.messages_delayed ?? 0)];
  const messages = counts.reduce((sum, n) => sum + n, 0);
  return [h('strong', plural(queues.data.length, 'queue')), ' with ', h('strong', plural(messages, 'message'))];
}

/** @param {VHost} vhost */
function deleteVHost(vhost) {
  const form = { name: '' };
  openDialog({
    title: 'Delete vhost?',
    action: 'Delete vhost',
    danger: true,
    ready: () => form.name === visible(vhost.name),
    body: () => [
      h('p', 'This destroys ', h('strong', name(vhost.name)), ' and all that is in it: ', contents(vhost.name),
        ', and its exchanges, policies and permissions. Its connections are closed. It cannot be undone.'),
      field('Type its name to go on', input(form, 'name')),
    ],
    async submit() {
      await request('DELETE', path`vhosts/${vhost.name}`);
      go(href(['vhosts']));
      return `The vhost ${vhost.name} is deleted.`;
    },
  });
}
