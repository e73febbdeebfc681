import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { href, queryString } from '../../lib/location.js';
import { openDialog } from '../../parts/dialog.js';
import { entriesEditor, toTable } from '../../parts/entries.js';
import { checkbox, field, input, row, textArea } from '../../parts/form.js';
import { name, notice } from '../../parts/layout.js';
import { exchangeSegment, exchangeTitle } from '../../parts/links.js';
import { rescan } from './scan.js';

/** @import { Entry } from '../../parts/entries.js' */

/** @type {import('../../lib/settings.js').Offer[]} */
const properties = ['content_type', 'content_encoding', 'message_id', 'correlation_id', 'reply_to', 'type', 'app_id', 'user_id', 'expiration', 'priority', 'timestamp']
  .map((key) => ({ key, label: key, kind: key === 'priority' || key === 'timestamp' ? 'number' : 'text' }));

/** It stays open, so that a message can be changed and sent again. @param {string} vhost @param {string} exchange @param {string} [queue] */
export function publish(vhost, exchange, queue) {
  const form = { key: queue ?? '', payload: '', persistent: true, base64: false };
  /** @type {Entry[]} */
  const headers = [];
  /** @type {Entry[]} */
  const given = [];
  /** @type {import('../../lib/dom.js').Child} */
  let outcome = null;
  let sent = 0;
  openDialog({
    title: 'Publish a message',
    action: 'Publish',
    body: () => [
      h('p.muted', 'To ', name(queue ?? exchangeTitle(exchange))),
      queue === undefined && field('Routing key', input(form, 'key')),
      field('Body', textArea(form, 'payload')),
      row(checkbox(form, 'persistent', 'Persistent'), checkbox(form, 'base64', 'Typed as base64')),
      entriesEditor('Headers', 'a header', headers),
      entriesEditor('Properties', 'a property', given, properties),
      outcome && h('div', { key: sent, role: 'status', oncreate: (/** @type {Element} */ element) => element.scrollIntoView({ block: 'nearest' }) }, outcome),
    ],
    onclose: () => sent > 0 && rescan(),
    async submit() {
      outcome = null;
      const table = toTable(headers);
      const hasHeaders = Object.keys(table).length > 0;
      /** @type {{ routed: boolean }} */
      const { routed } = await request('POST', path`exchanges/${vhost}/${exchangeSegment(exchange)}/publish`, {
        body: {
          routing_key: form.key, payload: form.payload, payload_encoding: form.base64 ? 'base64' : 'string',
          properties: { delivery_mode: form.persistent ? 2 : 1, ...toTable(given), ...hasHeaders && { headers: table } },
        },
      });
      const why = href(['exchanges', vhost, exchangeSegment(exchange), 'explain']) + queryString({ key: form.key, headers: hasHeaders && JSON.stringify(table) });
      sent++;
      outcome = routed ? notice('ok', sent > 1 ? `Published (${sent}).` : 'Published.') : notice('warning', ['It reached no queue. ', h('a', { href: why }, 'See why')]);
    },
  });
}
