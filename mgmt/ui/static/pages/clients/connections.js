import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { bytes, count, dateTime, duration, plain, plural } from '../../lib/format.js';
import { isTable } from '../../lib/json.js';
import { watch } from '../../lib/live.js';
import { go, href, queryString } from '../../lib/location.js';
import { may, session } from '../../lib/session.js';
import { dataRateChart, history } from '../../parts/chart.js';
import { confirmDanger } from '../../parts/dialog.js';
import { field, input } from '../../parts/form.js';
import { badge, button, card, code, empty, facts, inline, loaded, muted, name, page, pairs, sideBySide, when } from '../../parts/layout.js';
import { connectionLink, nodeLink, peer, userLink, vhostLink } from '../../parts/links.js';
import { countCell, mainList, sideList, vhostColumn } from '../../parts/table.js';
import { channelColumns } from './channels.js';
import { ofChosenVHost, whoseAreShown } from './scope.js';

/** @import { Channel, Connection, Details } from '../../lib/types.js' */

/** @param {Connection} connection */
const clientName = (connection) => plain(connection.user_provided_name);

/** @param {Connection} connection */
const marks = ({ state, ssl }) => [badge(state, state === 'running' ? 'ok' : 'warning'), ssl && badge('TLS')];

/** @param {Details} [details] */
const dataRate = (details) => (details?.rate ? `${bytes(details.rate)}/s` : muted('0 B/s'));

export const connectionsPage = () => page({ title: 'Connections', about: whoseAreShown() }, mainList({
  url: ofChosenVHost('connections'),
  noun: 'connection',
  filterLabel: 'Name or address',
  key: (/** @type {Connection} */ connection) => connection.name,
  whenEmpty: empty('No client is connected'),
  columns: [
    { title: 'Client', sort: 'user_provided_name', cell: (c) => inline(connectionLink(c.name, clientName(c)), clientName(c) && muted(peer(c.name))) },
    vhostColumn(),
    { title: 'User', sort: 'user', cell: (c) => name(c.user) },
    { title: 'State', sort: 'state', cell: (c) => inline(marks(c)) },
    { title: 'Channels', sort: 'channels', class: 'number optional', cell: (c) => countCell(c.channels) },
    { title: 'From client', sort: 'recv_oct_details.rate', class: 'number optional', cell: (c) => dataRate(c.recv_oct_details) },
    { title: 'To client', sort: 'send_oct_details.rate', class: 'number optional', cell: (c) => dataRate(c.send_oct_details) },
    { title: 'Opened', sort: 'connected_at', class: 'number extra', cell: (c) => when(c.connected_at) },
  ],
}));

/** @param {string} id */
export function connectionPage(id) {
  const url = path`connections/${id}`;
  /** @type {import('../../lib/live.js').Resource<Connection>} */
  const resource = watch(url + queryString(history()));
  const { data } = resource;
  return page({
    title: (data && clientName(data)) || peer(id),
    parent: ['Connections', href(['connections'])],
    about: data && [marks(data), name(id)],
    actions: data && (may('administrator') || data.user === session.user?.name) && button('Close connection', () => close(data), { class: 'danger' }),
  }, loaded(resource, (c) => [
    sideBySide(dataRateChart(c), card('Details', facts([
      ['User', inline(userLink(c.user), muted(`by ${c.auth_mechanism}`))], ['Vhost', vhostLink(c.vhost)], ['Node', nodeLink(c.node)],
      ['Opened', dateTime(c.connected_at)], ['Heartbeat', c.timeout > 0 ? duration(c.timeout * 1000) : 'None'],
      ['Protocol', `${c.protocol}, frames of ${bytes(c.frame_max)}, up to ${count(c.channel_max)} channels`],
      c.ssl && ['TLS', `${c.ssl_protocol}, ${c.ssl_cipher}`],
      c.peer_cert_subject !== '' && ['Certificate', [name(c.peer_cert_subject), h('small', 'From ', name(c.peer_cert_issuer), `, ${c.peer_cert_validity}`)]],
    ]))),
    card('Channels', sideList({
      url: `${url}/channels`, noun: 'channel', key: (/** @type {Channel} */ channel) => channel.name, columns: channelColumns(false), whenEmpty: empty('It has no channel open'),
    })),
    card('Client properties', facts(Object.entries(c.client_properties).map(([key, value]) =>
      [key, isTable(value) ? pairs(value) : code(value)]))),
  ], 'This connection is not open'));
}

/** @param {Connection} connection */
function close(connection) {
  const form = { reason: '' };
  confirmDanger('Close connection', () => [
    h('p', 'This closes ', h('strong', name(clientName(connection) || peer(connection.name))), ` and its ${plural(connection.channels, 'channel')}. `,
      'What it has not acknowledged is requeued, and its exclusive queues are deleted. The client may connect again.'),
    field('Reason', input(form, 'reason', { maxlength: 200 }), 'The client is told.'),
  ], async () => {
    // A header is bytes, so the text goes as UTF-8.
    const headers = { 'X-Reason': String.fromCharCode(...new TextEncoder().encode(form.reason)) };
    await request('DELETE', path`connections/${connection.name}`, { headers });
    go(href(['connections']));
    return 'The connection is closed.';
  });
}
