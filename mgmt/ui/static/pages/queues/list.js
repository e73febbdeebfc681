import { path, request } from '../../lib/api.js';
import { duration } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { go, href } from '../../lib/location.js';
import { defaultVHost, inChosenVHost } from '../../lib/session.js';
import { offers } from '../../lib/settings.js';
import { openDialog } from '../../parts/dialog.js';
import { entriesEditor, toTable } from '../../parts/entries.js';
import { checkbox, field, input, row, select, vhostField } from '../../parts/form.js';
import { addButton, badge, empty, inline, muted, name, none, page, toneOf } from '../../parts/layout.js';
import { queueLink } from '../../parts/links.js';
import { countCell, mainList, rateCell, vhostColumn } from '../../parts/table.js';

/** @import { Queue } from '../../lib/types.js' */

const fields = [
  'name', 'vhost', 'type', 'state', 'durable', 'auto_delete', 'exclusive', 'policy', 'members', 'online', 'consumers', 'messages_ready',
  'messages_unacknowledged', 'messages_delayed', 'oldest_message_age', 'message_stats.publish_details', 'message_stats.deliver_get_details',
].join();

/** Counts the messages in every state. @param {Queue} queue */
export const allOf = (queue) => queue.messages + queue.messages_dlx + queue.messages_parked;

/** Names what is unusual about a queue. @param {Queue} queue */
export const traits = (queue) => [
  queue.state !== 'running' && badge(queue.state, 'critical'),
  queue.members && queue.online && queue.online.length < queue.members.length && badge(`${queue.online.length} of ${queue.members.length} online`, 'warning'),
  !queue.durable && badge('transient'), queue.exclusive && badge('exclusive'), queue.auto_delete && badge('auto-delete'),
];

export function queuesPage() {
  /** @type {import('../../lib/live.js').Resource<import('../overview.js').Attention>} */
  const attention = watch(inChosenVHost('attention'), { every: 15_000 });
  /** @param {Queue} queue */
  const concern = (queue) => {
    const found = attention.data?.items.find((item) => item.kind === 'queue' && item.name === queue.name && item.vhost === queue.vhost);
    return found && badge(found.code.replaceAll('_', ' '), toneOf(found.severity), found.summary);
  };
  return page({ title: 'Queues', actions: addButton('New queue', declareQueue) }, mainList({
    url: inChosenVHost('queues'),
    query: { columns: fields },
    noun: 'queue',
    key: (/** @type {Queue} */ queue) => path`${queue.vhost}/${queue.name}`,
    whenEmpty: empty('There are no queues yet', 'Applications usually declare their own. You can also make one here.'),
    columns: [
      { title: 'Name', sort: 'name', cell: (queue) => inline(queueLink(queue.vhost, queue.name), concern(queue), traits(queue)) },
      vhostColumn(),
      { title: 'Type', sort: 'type', class: 'optional', cell: (queue) => muted(queue.type) },
      { title: 'Policy', sort: 'policy', class: 'extra', cell: (queue) => (queue.policy === null ? none : name(queue.policy)) },
      { title: 'Consumers', sort: 'consumers', class: 'number optional', cell: (queue) => countCell(queue.consumers) },
      { title: 'Ready', sort: 'messages_ready', class: 'number', cell: (queue) => countCell(queue.messages_ready) },
      { title: 'Unacked', sort: 'messages_unacknowledged', class: 'number', cell: (queue) => countCell(queue.messages_unacknowledged) },
      { title: 'Delayed', sort: 'messages_delayed', class: 'number extra', cell: (queue) => countCell(queue.messages_delayed) },
      { title: 'Oldest', class: 'number extra', cell: (queue) => (queue.oldest_message_age === null ? none : duration(queue.oldest_message_age)) },
      { title: 'In', sort: 'message_stats.publish_details.rate', class: 'number optional', cell: (queue) => rateCell(queue.message_stats.publish_details) },
      { title: 'Out', sort: 'message_stats.deliver_get_details.rate', class: 'number optional', cell: (queue) => rateCell(queue.message_stats.deliver_get_details) },
    ],
  }));
}

function declareQueue() {
  const form = { vhost: defaultVHost(), name: '', type: '', durable: true, autoDelete: false };
  /** @type {import('../../parts/entries.js').Entry[]} */
  const entries = [];
  openDialog({
    title: 'New queue',
    action: 'Create queue',
    body: () => [
      field('Name', input(form, 'name', { required: true })),
      row(vhostField(form), field('Type', select(form, 'type', [['', 'The vhost’s default'], 'classic', 'quorum', 'stream']))),
      row(checkbox(form, 'durable', 'Durable', 'It survives a restart.'), checkbox(form, 'autoDelete', 'Auto-delete', 'It goes with its last consumer.')),
      entriesEditor('Arguments', 'an argument', entries, offers(form.type === 'stream' ? 'stream' : 'queue')),
    ],
    async submit() {
      const table = { ...toTable(entries), ...form.type && { 'x-queue-type': form.type } };
      await request('PUT', path`queues/${form.vhost}/${form.name}`, { body: { durable: form.durable, auto_delete: form.autoDelete, arguments: table } });
      go(href(['queues', form.vhost, form.name]));
      return `The queue ${form.name} is declared.`;
    },
  });
}
