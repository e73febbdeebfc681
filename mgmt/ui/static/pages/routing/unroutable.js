import { h } from '../../lib/dom.js';
import { count } from '../../lib/format.js';
import { href } from '../../lib/location.js';
import { badge, code, inline, notice, when } from '../../parts/layout.js';
import { exchangeLink, exchangeSegment, sender } from '../../parts/links.js';
import { sideList } from '../../parts/table.js';

/**
 * @typedef {{
 *   vhost: string, exchange: string, routing_key: string, sender: import('../../lib/types.js').Sender, count: number, returned: boolean, last_at: number
 * }} Unroutable
 */

/** @param {string} url @param {string} [exchange] keeps only its keys */
export const unroutableList = (url, exchange) => sideList({
  url,
  query: { exchange: exchange === undefined ? null : exchangeSegment(exchange) },
  noun: 'key',
  key: (/** @type {Unroutable} */ miss) => JSON.stringify([miss.sender.name, miss.exchange, miss.routing_key]),
  whenEmpty: h('div.findings', notice('ok', 'No client has lately published a message that reached no queue.')),
  columns: [
    { title: 'Routing key', cell: (miss) => inline(code(miss.routing_key), miss.returned ? badge('returned') : badge('dropped', 'warning')) },
    exchange === undefined && { title: 'Exchange', cell: (miss) => exchangeLink(miss.vhost, miss.exchange) },
    { title: 'Sender', class: 'optional', cell: (miss) => sender(miss.vhost, miss.sender) },
    { title: 'Times', class: 'number optional', cell: (miss) => count(miss.count) },
    { title: 'Last', class: 'number optional', cell: (miss) => when(miss.last_at) },
    {
      title: 'Actions',
      class: 'buttons',
      cell: (miss) => h('a.button.small', { href: href(['exchanges', miss.vhost, exchangeSegment(miss.exchange), 'explain'], { key: miss.routing_key }) }, 'Explain'),
    },
  ],
});
