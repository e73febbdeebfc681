import { h } from '../lib/dom.js';
import { count, plural, rate, visible } from '../lib/format.js';
import { watch } from '../lib/live.js';
import { href, pageState, queryString } from '../lib/location.js';
import { inChosenVHost, may, spansVHosts } from '../lib/session.js';
import { depthChart, history, messageRateChart } from '../parts/chart.js';
import { badge, button, card, code, figures, inline, loaded, muted, name, notice, page, sideBySide, toneOf, when } from '../parts/layout.js';
import { connectionLink, destinationLink, link, nodeLink, sender } from '../parts/links.js';
import { sideList } from '../parts/table.js';
import { nodesTable } from './nodes.js';
import { unroutableList } from './routing/unroutable.js';

/** @import { Resource } from '../lib/live.js' */
/** @import { Finding, Overview, Sender } from '../lib/types.js' */
/** @typedef {Finding & { kind: string, vhost: string, name: string }} Concern */
/** @typedef {{ total: number, items: Concern[] }} Attention */
/** @typedef {{ vhost: string, sender: Sender, channel: number, code: number, reason: string, method: string, count: number, last_at: number }} ChannelError */

export function overviewPage() {
  /** @type {Resource<Overview>} */
  const overview = watch(`overview${queryString(history(true))}`);
  const about = overview.data && [name(overview.data.cluster_name), badge(`Leveret ${overview.data.product_version}`)];
  return page({ title: 'Overview', about },
    loaded(overview, ({ object_totals: objects, queue_totals: queued, message_stats: stats }) => figures([
      ['Ready', count(queued.messages_ready), href(['queues'], { sort: 'messages_ready', desc: true })],
      ['Unacked', count(queued.messages_unacknowledged), href(['queues'], { sort: 'messages_unacknowledged', desc: true })],
      ['Published', rate(stats.publish_details?.rate ?? 0)],
      ['Delivered', rate(stats.deliver_get_details?.rate ?? 0)],
      ['Queues', count(objects.queues), href(['queues'])],
      ['Exchanges', count(objects.exchanges), href(['exchanges'])],
      ['Connections', count(objects.connections), href(['connections'])],
      ['Channels', count(objects.channels), href(['channels'])],
      ['Consumers', count(objects.consumers), href(['consumers'])],
    ])),
    attentionCard(),
    overview.data && sideBySide(depthChart(overview.data.queue_totals, true), messageRateChart(overview.data.message_stats, true)),
    may('monitoring') && card('Nodes', nodesTable()),
    card('Recent channel errors', channelErrors()),
    card('Recent unroutable keys', unroutableList(inChosenVHost('unroutable'))));
}

const concernsAtFirst = 4;

function attentionCard() {
  const state = pageState('attention', () => ({ expanded: false }));
  /** @type {Resource<Attention>} */
  const attention = watch(inChosenVHost('attention'));
  const { total = 0, items = [] } = attention.data ?? {};
  const toggle = items.length > concernsAtFirst && button(state.expanded ? 'Show fewer' : `Show ${count(items.length - concernsAtFirst)} more`, () => {
    state.expanded = !state.expanded;
  }, { class: 'small' });
  return card({ title: 'Needs attention', note: total > 0 && plural(total, 'finding'), actions: toggle }, loaded(attention, () => h('div.findings',
    total === 0 && notice('ok', 'Nothing needs attention.'),
    items.slice(0, state.expanded ? undefined : concernsAtFirst).map((item) =>
      notice(toneOf(item.severity), inline(subject(item), h('span', visible(item.summary))), item.advice && h('p.muted', visible(item.advice)))))));
}

/** @param {Concern} item */
function subject(item) {
  if (item.name === '' && item.kind !== 'exchange') return null;
  if (item.kind === 'node') return nodeLink(item.name);
  if (item.kind === 'connection') return connectionLink(item.name);
  const section = { shovel: 'shovels', upstream: 'federation' }[item.kind];
  const target = section ? link(href([section]), item.name) : destinationLink(item.vhost, item.kind, item.name);
  return [target, spansVHosts() && item.vhost !== '/' && muted(['in ', name(item.vhost)])];
}

const channelErrors = () => sideList({
  url: inChosenVHost('channel-errors'),
  noun: 'error',
  key: (/** @type {ChannelError} */ error) => `${error.vhost} ${error.sender.user} ${error.reason}`,
  whenEmpty: h('div.findings', notice('ok', 'No channel has been closed by an error.')),
  columns: [
    { title: 'Error', cell: (error) => h('span', badge(error.code, 'warning'), ' ', name(error.reason)) },
    { title: 'Method', class: 'optional', cell: (error) => (error.method ? code(error.method) : muted('–')) },
    { title: 'Client', class: 'optional', cell: (error) => sender(error.vhost, error.sender) },
    { title: 'Times', class: 'number optional', cell: (error) => count(error.count) },
    { title: 'Last', class: 'number', cell: (error) => when(error.last_at) },
  ],
});
