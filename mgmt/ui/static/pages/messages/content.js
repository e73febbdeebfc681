// One message: its body decoded, its properties, and where it has died.

import { h } from '../../lib/dom.js';
import { bytes, count, dateTime, plain, visible } from '../../lib/format.js';
import { isJSON, isTable, layOut } from '../../lib/json.js';
import { pageState } from '../../lib/location.js';
import { chooser } from '../../parts/form.js';
import { badge, card, code, empty, facts, inline, muted, name, none } from '../../parts/layout.js';
import { exchangeLink, queueLink } from '../../parts/links.js';
import { table } from '../../parts/table.js';

/** @import { Child } from '../../lib/dom.js' */
/** @import { Content, Table } from '../../lib/types.js' */

/** Past this, a body is laid out but not coloured, which would take an element for each token. */
const mostColoured = 64 << 10;
const bytesOnALine = 16;

/** @param {Content} message */
const isText = (message) => message.payload_encoding === 'string';

/** @param {Content} message */
const bytesOf = (message) => (isText(message) ? new TextEncoder().encode(message.payload) : Uint8Array.from(atob(message.payload), (c) => c.charCodeAt(0)));

/** @param {Uint8Array} some */
const hex = (some) => Array.from(some, (byte) => byte.toString(16).padStart(2, '0')).join(' ');

/** @param {Uint8Array} all */
function hexDump(all) {
  const lines = [];
  for (let at = 0; at < all.length; at += bytesOnALine) {
    const line = all.subarray(at, at + bytesOnALine);
    const letters = Array.from(line, (byte) => (byte >= 32 && byte < 127 ? String.fromCharCode(byte) : '·')).join('');
    lines.push(`${at.toString(16).padStart(6, '0')}  ${hex(line).padEnd(bytesOnALine * 3)} ${letters}`);
  }
  return lines.join('\n');
}

/** Is the start of the body, on one line. @param {Content} message */
export function glimpse(message) {
  if (isText(message)) return visible(message.payload.slice(0, 200).replace(/\s+/g, ' '));
  return hex(bytesOf({ ...message, payload: message.payload.slice(0, 32) }));
}

/** @type {Record<string, (message: Content) => Child>} */
const formats = {
  JSON({ payload }) {
    const tokens = layOut(payload).map(({ kind, text }) => (kind === 'layout' ? { kind, text } : { kind, text: visible(text) }));
    if (payload.length > mostColoured) return tokens.map((token) => token.text).join('');
    return tokens.map(({ kind, text }) => (kind === 'layout' ? text : h('span', { class: `token-${kind}` }, text)));
  },
  Text: ({ payload }) => payload.replace(/[^\t\r\n]+/g, visible),
  Hex: (message) => hexDump(bytesOf(message)),
};

/** The first suits it best. @param {Content} message */
function formatsOf(message) {
  if (!isText(message)) return ['Hex'];
  return isJSON(message.payload) ? ['JSON', 'Text', 'Hex'] : ['Text', 'Hex'];
}

/** A body is laid out once, not at each refresh. @type {WeakMap<Content, { offered: string[], drawn: Record<string, Child> }>} */
const bodies = new WeakMap();

/** @param {Content} message @param {Child} actions */
function bodyCard(message, actions) {
  const body = bodies.get(message) ?? { offered: formatsOf(message), drawn: {} };
  bodies.set(message, body);
  const state = pageState('body format', () => ({ format: '' }));
  const format = body.offered.includes(state.format) ? state.format : body.offered[0];
  body.drawn[format] ??= h('pre.payload', { class: format === 'Hex' && 'hex', tabindex: 0, key: format }, formats[format](message));
  const note = inline(bytes(message.payload_bytes), message.payload_unpacked && badge('unpacked from gzip', 'info'), message.payload_truncated && badge('only the start', 'warning'));
  const choice = chooser(format, body.offered, (chosen) => { state.format = chosen; }, { class: 'quiet', 'aria-label': 'Show as' });
  return card({ title: 'Body', note, actions: [body.offered.length > 1 && choice, actions] }, message.payload === '' ? empty('The body is empty') : body.drawn[format]);
}

/** @param {unknown} seconds */
const timestamp = (seconds) => (typeof seconds === 'number' ? h('time', dateTime(seconds * 1000)) : code(seconds));

/** A publisher can put anything in x-death. @param {string} vhost @param {Table[]} deaths */
const historyCard = (vhost, deaths) => card({ title: 'Dead-letter history', note: 'The latest first' }, table([
  { title: 'Queue', cell: (death) => inline(typeof death.queue === 'string' ? queueLink(vhost, death.queue) : none, badge(plain(death.reason), 'warning')) },
  { title: 'Sent as', class: 'optional', cell: (death) => inline(muted(plain(death.exchange) || '(default)'), [death['routing-keys'] ?? []].flat().map(code)) },
  { title: 'Times', class: 'number', cell: (death) => (typeof death.count === 'number' ? count(death.count) : none) },
  { title: 'First at', class: 'number', cell: (death) => timestamp(death.time) },
], deaths));

/** @param {string} vhost @param {Content} message @param {import('../../parts/layout.js').Fact[]} [more] @param {Child} [actions] */
export function messageView(vhost, message, more = [], actions = null) {
  const { headers, ...properties } = isTable(message.properties) ? message.properties : /** @type {Table} */ ({});
  const all = isTable(headers) ? headers : {};
  const history = all['x-death'];
  const deaths = Array.isArray(history) && history.every(isTable) ? history : [];
  const listed = Object.entries(all).filter(([key]) => key !== 'x-death' || deaths.length === 0);
  /** @param {[string, unknown]} entry @returns {[string, Child]} */
  const property = ([key, value]) => {
    if (key === 'delivery_mode') return [key, inline(code(value), muted(value === 2 ? 'persistent' : 'transient'))];
    return [key, key === 'timestamp' ? inline(code(value), muted(timestamp(value))) : code(value)];
  };
  return h('div.message-detail',
    h('div', bodyCard(message, actions), deaths.length > 0 && historyCard(vhost, deaths)),
    h('div',
      card('Properties', facts([
        ['Exchange', exchangeLink(vhost, message.exchange)], ['Routing key', message.routing_key ? name(message.routing_key) : code('')],
        ...more, ...Object.entries(properties).map(property),
      ])),
      listed.length > 0 && card('Headers', facts(listed.map(([key, value]) => [key, code(value)])))));
}
