import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { count } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { defaultVHost } from '../../lib/session.js';
import { confirmDanger, openDialog } from '../../parts/dialog.js';
import { field, input, row, select, vhostField, wholeNumber } from '../../parts/form.js';
import { button, card, empty, loaded, muted, name, page } from '../../parts/layout.js';
import { userLink, vhostLink } from '../../parts/links.js';
import { table } from '../../parts/table.js';
import { userField } from './permissions.js';

/** @typedef {'vhost' | 'user'} Kind */
/** @typedef {{ owner: string, limit: string, value: number }} Limit */

const known = { vhost: ['max-connections', 'max-queues'], user: ['max-connections', 'max-channels'] };

export const limitsPage = () => page({ title: 'Limits', about: 'Lowering a limit closes and deletes nothing.' }, limitsCard('vhost'), limitsCard('user'));

/** @param {Kind} kind @param {string} [owner] keeps only its limits */
export function limitsCard(kind, owner) {
  /** @type {import('../../lib/live.js').Resource<(Record<Kind, string> & { value: Record<string, number> })[]>} */
  const limits = watch(`${kind}-limits${owner === undefined ? '' : path`/${owner}`}`);
  const title = kind === 'vhost' ? 'Vhost' : 'User';
  return card({ title: `${title} limits`, actions: button('Set limit', () => edit(kind, { owner }), { class: 'small' }) }, loaded(limits, (all) => table([
    owner === undefined && { title, cell: (one) => (kind === 'vhost' ? vhostLink : userLink)(one.owner) },
    { title: 'Limit', cell: (one) => one.limit },
    { title: 'Value', class: 'number', cell: (one) => (one.value < 0 ? muted('none') : count(one.value)) },
    {
      title: 'Actions',
      class: 'buttons',
      cell: (one) => [button('Edit', () => edit(kind, one), { class: 'small' }), button('Remove', () => remove(kind, one), { class: 'small danger' })],
    },
  ], all.flatMap((entry) => Object.entries(entry.value).map(([limit, value]) => ({ owner: entry[kind], limit, value }))), { whenEmpty: empty('No limit is set') })));
}

/** @param {Kind} kind @param {Partial<Limit>} given */
function edit(kind, { owner, limit, value }) {
  const form = { vhost: owner ?? defaultVHost(), user: owner ?? '', limit: limit ?? known[kind][0], value: String(value ?? '') };
  openDialog({
    title: `Set a ${kind} limit`,
    action: 'Save',
    body: () => [
      owner === undefined ? (kind === 'vhost' ? vhostField : userField)(form) : h('p', 'For ', h('strong', name(owner))),
      row(field('Limit', select(form, 'limit', known[kind], { disabled: limit !== undefined })), field('Value', input(form, 'value', { required: true }))),
    ],
    async submit() {
      await request('PUT', path`${kind}-limits/${form[kind]}/${form.limit}`, { body: { value: wholeNumber(form.value, 'The value') } });
      return 'The limit is saved.';
    },
  });
}

/** @param {Kind} kind @param {Limit} one */
const remove = (kind, { owner, limit }) => confirmDanger('Remove limit',
  () => h('p', `The ${kind} `, h('strong', name(owner)), ` will have no ${limit}.`),
  () => request('DELETE', path`${kind}-limits/${owner}/${limit}`).then(() => 'The limit is removed.'));
