import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { count, plural, rate } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { go, href, queryString } from '../../lib/location.js';
import { settingText } from '../../lib/settings.js';
import { history, rateChart } from '../../parts/chart.js';
import { confirmDanger } from '../../parts/dialog.js';
import { latest } from '../../parts/latest.js';
import { badge, button, card, facts, figures, loaded, name, none, notice, page, pairs, sideBySide, tabs } from '../../parts/layout.js';
import { exchangeTitle, policyLink } from '../../parts/links.js';
import { messagePage, messagesTab } from '../messages/browse.js';
import { publish } from '../messages/publish.js';
import { rescan } from '../messages/scan.js';
import { exitsCard } from '../queues/exits.js';
import { deduplicationFigures } from '../queues/status.js';
import { bindingsCard } from '../routing/bindings.js';
import { explainTab } from '../routing/explain.js';
import { graphCard } from '../routing/graph.js';
import { unroutableList } from '../routing/unroutable.js';
import { traits } from './list.js';

/** @import { Exchange, Page } from '../../lib/types.js' */

/** @param {string} vhost @param {string} segment */
export function exchangePage(vhost, segment, tab = '', messageID = '') {
  const id = segment === 'amq.default' ? '' : segment;
  const url = path`exchanges/${vhost}/${segment}`;
  /** @type {import('../../lib/live.js').Resource<Exchange>} */
  const resource = watch(url + queryString(history()));
  const exchange = resource.data;
  const delays = exchange?.messages_delayed !== undefined;
  /** @param {string} section @param {string} label @returns {[string, string, string]} */
  const tabTo = (section, label) => [section, label, href(['exchanges', vhost, segment, section])];
  return page({
    title: exchangeTitle(id),
    parent: ['Exchanges', href(['exchanges'])],
    about: exchange && [badge(exchange.type), traits(exchange), h('span', 'in vhost ', name(vhost))],
    actions: exchange && [
      !exchange.internal && button('Publish', () => publish(vhost, id)),
      delays && button('Purge', () => purge(exchange, url), { class: 'danger' }),
      !segment.startsWith('amq.') && button('Delete', () => remove(exchange, url), { class: 'danger' }),
    ],
    tabs: exchange && tabs([tabTo('', 'Status'), delays && tabTo('messages', 'Delayed'), tabTo('routing', 'Routing'), tabTo('explain', 'Explain a route')], tab),
  }, loaded(resource, (data) => {
    /** @type {import('../messages/browse.js').Source} */
    const source = { kind: 'exchange', vhost, name: id, url, isStream: false };
    switch (tab) {
      case 'messages': return messageID ? messagePage(source, messageID) : messagesTab(source);
      case 'routing': return routingTab(data, url);
      case 'explain': return explainTab(vhost, url);
      default: return statusTab(data);
    }
  }, 'There is no such exchange'));
}

/** @param {Exchange} exchange */
const statusTab = (exchange) => [
  figures([
    ['In', rate(exchange.message_stats.publish_in_details?.rate ?? 0)],
    ['Out', rate(exchange.message_stats.publish_out_details?.rate ?? 0)],
    exchange.messages_delayed !== undefined && ['Delayed', count(exchange.messages_delayed), href(['exchanges', exchange.vhost, exchange.name, 'messages'])],
    ...deduplicationFigures(exchange),
  ]),
  exchange.messages_left && exitsCard(exchange.messages_left),
  sideBySide(
    rateChart('Message rates', exchange.message_stats, { publish_in: 'In', publish_out: 'Out' }),
    card('Details', facts([
      ['Type', exchange.type], ['Durable', exchange.durable ? 'Yes' : 'No'], ['Arguments', pairs(exchange.arguments, settingText)],
      ['Policy', exchange.policy ? policyLink(exchange.policy) : none],
    ]))),
  card('Recent unroutable keys', unroutableList(path`unroutable/${exchange.vhost}`, exchange.name)),
];

/** @param {Exchange} exchange @param {string} url */
function routingTab({ vhost, name: id }, url) {
  if (id === '') return notice('info', 'The default exchange routes to the queue that the routing key names. It cannot be bound.');
  return [graphCard(vhost, url), bindingsCard(vhost, 'exchange', id, 'out'), bindingsCard(vhost, 'exchange', id, 'in')];
}

/** @param {Exchange} exchange @param {string} url */
const purge = (exchange, url) => confirmDanger('Purge exchange',
  () => h('p', 'This destroys the ', h('strong', plural(latest(exchange, url).messages_delayed ?? 0, 'delayed message')), ' waiting in ', h('strong', name(exchange.name)),
    '. It cannot be undone.'),
  () => request('DELETE', `${url}/contents`).then(rescan).then(() => `The exchange ${exchange.name} is purged.`));

/** @param {Exchange} exchange @param {string} url */
const remove = (exchange, url) => confirmDanger('Delete exchange', () => {
  /** @type {import('../../lib/live.js').Resource<Page<unknown>>} */
  const bindings = watch(`${url}/bindings/source?page=1&page_size=1`, { slot: 'bindings to destroy' });
  const delayed = latest(exchange, url).messages_delayed ?? 0;
  return [
    h('p', 'This destroys ', h('strong', name(exchange.name)), ' and ', h('strong', bindings.data ? plural(bindings.data.total_count, 'binding') : 'the bindings'),
      ' from it. Publishing to it will close a client’s channel.'),
    delayed > 0 && notice('warning', `It also destroys ${plural(delayed, 'delayed message')}.`),
  ];
}, async () => {
  await request('DELETE', url);
  go(href(['exchanges']));
  return `The exchange ${exchange.name} is deleted.`;
});
