import { path } from '../../lib/api.js';
import { count } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { href, queryString } from '../../lib/location.js';
import { history, messageRateChart, rateChart } from '../../parts/chart.js';
import { badge, card, empty, facts, figures, inline, loaded, name, page, sideBySide } from '../../parts/layout.js';
import { channelLink, connectionLink, nodeLink, peer, userLink, vhostLink } from '../../parts/links.js';
import { countCell, mainList, rateCell, table, vhostColumn } from '../../parts/table.js';
import { consumerColumns } from './consumers.js';
import { ofChosenVHost, whoseAreShown } from './scope.js';

/** @import { Channel } from '../../lib/types.js' */

/** @param {Channel} channel */
const modes = (channel) => [channel.confirm && badge('confirms'), channel.transactional && badge('transactional')];

/** @param {boolean} withOwner @returns {import('../../parts/table.js').Columns<Channel>} */
export const channelColumns = (withOwner) => [
  { title: 'Channel', sort: 'name', cell: (channel) => inline(channelLink(channel.name), modes(channel)) },
  withOwner && vhostColumn(),
  withOwner && { title: 'User', sort: 'user', class: 'optional', cell: (channel) => name(channel.user) },
  { title: 'Consumers', sort: 'consumer_count', class: 'number optional', cell: (channel) => countCell(channel.consumer_count) },
  { title: 'Prefetch', sort: 'prefetch_count', class: 'number extra', cell: (channel) => countCell(channel.prefetch_count) },
  { title: 'Unacked', sort: 'messages_unacknowledged', class: 'number', cell: (channel) => countCell(channel.messages_unacknowledged) },
  { title: 'Unconfirmed', sort: 'messages_unconfirmed', class: 'number extra', cell: (channel) => countCell(channel.messages_unconfirmed) },
  { title: 'Published', sort: 'message_stats.publish_details.rate', class: 'number', cell: (channel) => rateCell(channel.message_stats.publish_details) },
  { title: 'Delivered', sort: 'message_stats.deliver_get_details.rate', class: 'number optional', cell: (channel) => rateCell(channel.message_stats.deliver_get_details) },
  { title: 'Acked', sort: 'message_stats.ack_details.rate', class: 'number optional', cell: (channel) => rateCell(channel.message_stats.ack_details) },
];

export const channelsPage = () => page({ title: 'Channels', about: whoseAreShown() }, mainList({
  url: ofChosenVHost('channels'),
  noun: 'channel',
  filterLabel: 'Filter by address',
  key: (/** @type {Channel} */ channel) => channel.name,
  whenEmpty: empty('No channel is open'),
  columns: channelColumns(true),
}));

/** @param {string} id */
export function channelPage(id) {
  /** @type {import('../../lib/live.js').Resource<Channel>} */
  const resource = watch(path`channels/${id}` + queryString(history()));
  return page({ title: peer(id), parent: ['Channels', href(['channels'])], about: resource.data && modes(resource.data) }, loaded(resource, (channel) => [
    figures([
      ['Unacked', count(channel.messages_unacknowledged)],
      ['Prefetch', channel.prefetch_count > 0 ? count(channel.prefetch_count) : 'No limit'],
      channel.global_prefetch_count > 0 && ['Shared prefetch', count(channel.global_prefetch_count)],
      ['Unconfirmed', count(channel.messages_unconfirmed)],
      channel.transactional && ['Uncommitted', count(channel.messages_uncommitted + channel.acks_uncommitted)],
      ['Consumers', count(channel.consumer_count)],
    ]),
    sideBySide(messageRateChart(channel.message_stats),
      rateChart('What became of publishes', channel.message_stats, { confirm: 'Confirmed', return_unroutable: 'Returned', drop_unroutable: 'Dropped, unroutable' })),
    card('Consumers', table(consumerColumns(false), channel.consumer_details, { whenEmpty: empty('It has no consumer') })),
    card('Details', facts([
      ['Connection', connectionLink(channel.connection_details.name)], ['User', userLink(channel.user)], ['Vhost', vhostLink(channel.vhost)], ['Node', nodeLink(channel.node)],
    ])),
  ], 'This channel is not open'));
}
