import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { bytes, plural } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { go, href, queryString } from '../../lib/location.js';
import { history } from '../../parts/chart.js';
import { confirmDanger } from '../../parts/dialog.js';
import { latest } from '../../parts/latest.js';
import { badge, button, loaded, name, page, tabs } from '../../parts/layout.js';
import { messagePage, messagesTab } from '../messages/browse.js';
import { getMessages } from '../messages/get.js';
import { publish } from '../messages/publish.js';
import { rescan } from '../messages/scan.js';
import { bindingsCard } from '../routing/bindings.js';
import { graphCard } from '../routing/graph.js';
import { allOf, traits } from './list.js';
import { settingsTab } from './settings.js';
import { statusTab } from './status.js';

/** @import { Queue } from '../../lib/types.js' */

/** @param {string} vhost @param {string} id */
export function queuePage(vhost, id, tab = '', messageID = '') {
  const url = path`queues/${vhost}/${id}`;
  /** @type {import('../../lib/live.js').Resource<Queue>} */
  const resource = watch(url + queryString(history()));
  const queue = resource.data;
  /** @param {string} section @param {string} label @returns {[string, string, string]} */
  const tabTo = (section, label) => [section, label, href(['queues', vhost, id, section])];
  return page({
    title: id,
    parent: ['Queues', href(['queues'])],
    about: queue && [badge(queue.type), traits(queue), h('span', 'in vhost ', name(vhost))],
    actions: queue && [
      button('Publish', () => publish(vhost, '', id)),
      queue.type !== 'stream' && button('Get', () => getMessages(queue)),
      queue.type !== 'stream' && button('Purge', () => purge(queue, url), { class: 'danger' }),
      button('Delete', () => remove(queue, url), { class: 'danger' }),
    ],
    tabs: queue && tabs([tabTo('', 'Status'), tabTo('messages', 'Messages'), tabTo('routing', 'Routing'), tabTo('settings', 'Settings')], tab),
  }, loaded(resource, (data) => {
    /** @type {import('../messages/browse.js').Source} */
    const source = { kind: 'queue', vhost, name: id, url, isStream: data.type === 'stream' };
    switch (tab) {
      case 'messages': return messageID ? messagePage(source, messageID) : messagesTab(source);
      case 'routing': return [graphCard(vhost, url), bindingsCard(vhost, 'queue', id, 'in')];
      case 'settings': return settingsTab(data, url);
      default: return statusTab(data, url);
    }
  }, 'There is no such queue'));
}

/** @param {Queue} opened @param {string} url */
function purge(opened, url) {
  confirmDanger('Purge queue', () => {
    const queue = latest(opened, url);
    return [
      h('p', 'This destroys the ', h('strong', plural(allOf(queue) - queue.messages_unacknowledged, 'message')),
        ' waiting in ', h('strong', name(queue.name)), '. Nothing is dead-lettered, and it cannot be undone.'),
      queue.messages_unacknowledged > 0 && h('p.muted', `Consumers keep the ${plural(queue.messages_unacknowledged, 'message')} that they hold.`),
    ];
  }, async () => {
    await request('DELETE', `${url}/contents`);
    rescan();
    return `The queue ${opened.name} is purged.`;
  });
}

/** @param {Queue} opened @param {string} url */
function remove(opened, url) {
  let shown = opened;
  confirmDanger('Delete queue', () => {
    shown = latest(opened, url);
    return [
      h('p', 'This destroys ', h('strong', name(shown.name)), ', its bindings and its ',
        h('strong', plural(allOf(shown), 'message')), shown.message_bytes > 0 && ` (${bytes(shown.message_bytes)})`, '. It cannot be undone.'),
      shown.consumers > 0 && h('p.muted', `It cancels ${plural(shown.consumers, 'consumer')}.`),
    ];
  }, async () => {
    // If the user was told that it is empty, it must still be.
    await request('DELETE', url + queryString({ 'if-empty': allOf(shown) === 0 }));
    go(href(['queues']));
    return `The queue ${opened.name} is deleted.`;
  });
}
