import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { confirmDanger, openDialog } from '../../parts/dialog.js';
import { entriesEditor, toTable } from '../../parts/entries.js';
import { field, input, row, select } from '../../parts/form.js';
import { badge, button, card, code, empty, inline, name, pairs } from '../../parts/layout.js';
import { destinationLink, exchangeLink } from '../../parts/links.js';
import { nameInput } from '../../parts/suggest.js';
import { sideList } from '../../parts/table.js';

/** @import { Binding } from '../../lib/types.js' */

/** @param {string} vhost @param {string} source @param {string} kind @param {string} destination */
const between = (vhost, source, kind, destination) => path`bindings/${vhost}/e/${source}/${kind[0]}/${destination}`;

/** @param {string} vhost @param {'queue' | 'exchange'} kind @param {string} id @param {'in' | 'out'} direction */
export function bindingsCard(vhost, kind, id, direction) {
  const outward = direction === 'out';
  let url = path`${kind}s/${vhost}/${id}/bindings`;
  if (kind === 'exchange') url += outward ? '/source' : '/destination';
  const title = `Bindings ${outward ? 'from' : 'to'} this ${kind}`;
  return card({ title, actions: button('Add binding', () => bind(vhost, kind, id, outward), { class: 'small' }) }, sideList({
    url,
    noun: 'binding',
    key: (/** @type {Binding} */ b) => `${between(vhost, b.source, b.destination_type, b.destination)}/${b.properties_key}`,
    whenEmpty: empty(outward ? 'Nothing is bound, so its messages reach no queue' : 'No exchange is bound to it'),
    columns: [
      outward
        ? { title: 'To', cell: (b) => inline(destinationLink(vhost, b.destination_type, b.destination), b.destination_type === 'exchange' && badge('exchange')) }
        : { title: 'From', cell: (b) => exchangeLink(vhost, b.source) },
      { title: 'Routing key', cell: (b) => code(b.routing_key) },
      { title: 'Arguments', class: 'optional', cell: (b) => pairs(b.arguments) },
      { title: 'Actions', class: 'buttons', cell: (b) => b.source !== '' && button('Unbind', () => unbind(b), { class: 'small danger' }) },
    ],
  }));
}

/** @param {string} vhost @param {string} kind @param {string} id @param {boolean} outward */
function bind(vhost, kind, id, outward) {
  const form = outward ? { source: id, kind: 'queue', destination: '', key: '' } : { source: '', kind, destination: id, key: '' };
  /** @type {import('../../parts/entries.js').Entry[]} */
  const entries = [];
  openDialog({
    title: 'Add a binding',
    action: 'Bind',
    body: () => [
      outward
        ? row(field('To', nameInput(form, 'destination', vhost, form.kind)), field('Kind', select(form, 'kind', ['queue', 'exchange'])))
        : field('From exchange', nameInput(form, 'source', vhost, 'exchange')),
      field('Routing key', input(form, 'key'), 'On a topic exchange, * is one word and # any number of them.'),
      entriesEditor('Arguments', 'an argument', entries, [{ key: 'x-match', label: 'Headers to match', kind: ['all', 'any', 'all-with-x', 'any-with-x'] }]),
    ],
    async submit() {
      await request('POST', between(vhost, form.source, form.kind, form.destination), { body: { routing_key: form.key, arguments: toTable(entries) } });
      return `${form.source} is bound to ${form.destination}.`;
    },
  });
}

/** @param {Binding} b */
function unbind(b) {
  // Escaped dots keep a key such as ".." from being taken for a step in the path.
  const url = between(b.vhost, b.source, b.destination_type, b.destination) + path`/${b.properties_key.replaceAll('.', '%2E')}`;
  confirmDanger('Remove binding',
    () => h('p', 'Messages from ', h('strong', name(b.source)), ' will no longer reach ', h('strong', name(b.destination)), ' by the key ', code(b.routing_key), '.'),
    () => request('DELETE', url).then(() => 'The binding is removed.'));
}
