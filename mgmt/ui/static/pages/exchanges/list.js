import { path, request } from '../../lib/api.js';
import { count } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { go, href } from '../../lib/location.js';
import { defaultVHost, inChosenVHost } from '../../lib/session.js';
import { offers } from '../../lib/settings.js';
import { openDialog } from '../../parts/dialog.js';
import { entriesEditor, toTable } from '../../parts/entries.js';
import { checkbox, field, input, row, select, vhostField } from '../../parts/form.js';
import { addButton, badge, empty, inline, muted, name, none, page } from '../../parts/layout.js';
import { exchangeLink } from '../../parts/links.js';
import { mainList, rateCell, vhostColumn } from '../../parts/table.js';

/** @import { Exchange, Overview } from '../../lib/types.js' */

/** @param {Exchange} exchange */
export const traits = (exchange) => [!exchange.durable && badge('transient'), exchange.auto_delete && badge('auto-delete'), exchange.internal && badge('internal')];

export const exchangesPage = () => page({ title: 'Exchanges', actions: addButton('New exchange', declareExchange) }, mainList({
  url: inChosenVHost('exchanges'),
  noun: 'exchange',
  key: (/** @type {Exchange} */ exchange) => path`${exchange.vhost}/${exchange.name}`,
  whenEmpty: empty('No vhost is open to you', 'An administrator can give you a permission in one.'),
  columns: [
    {
      title: 'Name',
      sort: 'name',
      cell: (exchange) => inline(exchangeLink(exchange.vhost, exchange.name), traits(exchange),
        exchange.messages_delayed ? badge(`${count(exchange.messages_delayed)} delayed`, 'info') : null),
    },
    vhostColumn(),
    { title: 'Type', sort: 'type', cell: (exchange) => muted(exchange.type) },
    { title: 'Policy', sort: 'policy', class: 'optional', cell: (exchange) => (exchange.policy ? name(exchange.policy) : none) },
    { title: 'In', sort: 'message_stats.publish_in_details.rate', class: 'number', cell: (exchange) => rateCell(exchange.message_stats.publish_in_details) },
    { title: 'Out', sort: 'message_stats.publish_out_details.rate', class: 'number optional', cell: (exchange) => rateCell(exchange.message_stats.publish_out_details) },
  ],
}));

const delaying = 'x-delayed-message';
const usualTypes = ['direct', 'fanout', 'headers', 'topic'];

function declareExchange() {
  const form = { vhost: defaultVHost(), name: '', type: 'direct', routing: 'direct', durable: true, autoDelete: false, internal: false };
  /** @type {import('../../parts/entries.js').Entry[]} */
  const entries = [];
  const body = () => {
    /** @type {import('../../lib/live.js').Resource<Overview>} */
    const overview = watch('overview?columns=exchange_types', { every: Infinity });
    const types = overview.data?.exchange_types ?? [];
    return [
      field('Name', input(form, 'name', { required: true })),
      row(vhostField(form),
        field('Type', select(form, 'type', [...new Set([...usualTypes, ...types.map((type) => type.name)])]), types.find((type) => type.name === form.type)?.description),
        form.type === delaying && field('Then routes as', select(form, 'routing', usualTypes))),
      row(checkbox(form, 'durable', 'Durable', 'It survives a restart.'), checkbox(form, 'autoDelete', 'Auto-delete', 'It goes with its last binding.'),
        checkbox(form, 'internal', 'Internal', 'Clients cannot publish to it.')),
      entriesEditor('Arguments', 'an argument', entries, offers('exchange')),
    ];
  };
  openDialog({
    title: 'New exchange',
    action: 'Create exchange',
    body,
    async submit() {
      const table = { ...toTable(entries), ...form.type === delaying && { 'x-delayed-type': form.routing } };
      await request('PUT', path`exchanges/${form.vhost}/${form.name}`, {
        body: { type: form.type, durable: form.durable, auto_delete: form.autoDelete, internal: form.internal, arguments: table },
      });
      go(href(['exchanges', form.vhost, form.name]));
      return `The exchange ${form.name} is declared.`;
    },
  });
}
