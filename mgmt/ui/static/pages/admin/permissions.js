// The permissions of a user, or those in a vhost.

import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { watch } from '../../lib/live.js';
import { defaultVHost } from '../../lib/session.js';
import { confirmDanger, openDialog } from '../../parts/dialog.js';
import { field, input, select, vhostField } from '../../parts/form.js';
import { button, card, code, empty, muted, name } from '../../parts/layout.js';
import { userLink, vhostLink } from '../../parts/links.js';
import { nameInput } from '../../parts/suggest.js';
import { sideList } from '../../parts/table.js';

/** @import { Permission } from '../../lib/types.js' */
/** @typedef {{ url: string, isTopic: boolean, title: string, noun: string, rights: ('configure' | 'write' | 'read')[], whenEmpty: string }} Kind */
/** @typedef {{ user?: string, vhost?: string }} Owner one of the two */

/** @type {Kind[]} */
const kinds = [
  { url: 'permissions', isTopic: false, title: 'Permissions', noun: 'permission', rights: ['configure', 'write', 'read'], whenEmpty: 'A user enters a vhost only with a permission in it.' },
  { url: 'topic-permissions', isTopic: true, title: 'Topic permissions', noun: 'topic permission', rights: ['write', 'read'], whenEmpty: 'Without one, any routing key passes.' },
];

const labels = { configure: 'Configure', write: 'Write', read: 'Read' };

/** @param {{ user: string }} state */
export function userField(state) {
  /** @type {import('../../lib/live.js').Resource<{ name: string }[]>} */
  const users = watch('users?columns=name', { slot: 'user names' });
  return field('User', select(state, 'user', [['', 'Choose a user'], ...users.data?.map((user) => user.name) ?? []], { required: true }));
}

/** @param {Owner} owner */
export const permissionCards = (owner) => kinds.map((kind) =>
  card({ title: kind.title, actions: button(`Set ${kind.noun}`, () => edit(kind, owner), { class: 'small' }) }, sideList({
    url: (owner.user === undefined ? path`vhosts/${owner.vhost ?? ''}/` : path`users/${owner.user}/`) + kind.url,
    noun: kind.noun,
    key: (/** @type {Permission} */ p) => path`${p.user}/${p.vhost}/${p.exchange ?? ''}`,
    whenEmpty: empty(`There is no ${kind.noun}`, kind.whenEmpty),
    columns: [
      owner.user === undefined ? { title: 'User', cell: (p) => userLink(p.user) } : { title: 'Vhost', cell: (p) => vhostLink(p.vhost) },
      kind.isTopic && { title: 'Exchange', cell: (p) => name(p.exchange ?? '') },
      ...kind.rights.map((right) => ({
        title: labels[right], class: 'optional', cell: (/** @type {Permission} */ p) => (p[right] ? code(p[right]) : muted('nothing')),
      })),
      {
        title: 'Actions',
        class: 'buttons',
        cell: (p) => [button('Edit', () => edit(kind, p, p), { class: 'small' }), button('Revoke', () => revoke(kind, p), { class: 'small danger' })],
      },
    ],
  })));

/** @param {Kind} kind @param {Owner} owner @param {Permission} [existing] */
function edit(kind, owner, existing) {
  const form = { user: '', vhost: defaultVHost(), exchange: '', configure: '.*', write: '.*', read: '.*', ...owner };
  const { isTopic } = kind;
  openDialog({
    title: `Set a ${kind.noun}`,
    action: 'Save',
    body: () => [
      existing && h('p', 'For ', h('strong', name(form.user)), ' in vhost ', h('strong', name(form.vhost)), isTopic && [', on ', name(form.exchange)]),
      owner.user === undefined && userField(form),
      owner.vhost === undefined && vhostField(form),
      isTopic && !existing && field('Topic exchange', nameInput(form, 'exchange', form.vhost, 'exchange')),
      kind.rights.map((right) => field(labels[right], input(form, right))),
      h('p.muted', `Each is a regular expression over ${isTopic ? 'routing keys' : 'the names of queues and exchanges'}. It matches anywhere, so anchor it with ^.`,
        !isTopic && ' An empty one allows nothing.'),
    ],
    async submit() {
      const body = { ...Object.fromEntries(kind.rights.map((right) => [right, form[right]])), ...isTopic && { exchange: form.exchange } };
      await request('PUT', path`${kind.url}/${form.vhost}/${form.user}`, { body });
      return `The ${kind.noun} is saved.`;
    },
  });
}

/** @param {Kind} kind @param {Permission} p */
const revoke = (kind, p) => confirmDanger(`Revoke ${kind.noun}`,
  () => h('p', h('strong', name(p.user)), p.exchange === undefined ? ' will no longer be let into vhost ' : [' may then use any key on ', name(p.exchange), ' in vhost '],
    h('strong', name(p.vhost)), '.'),
  async () => {
    await request('DELETE', path`${kind.url}/${p.vhost}/${p.user}` + (p.exchange === undefined ? '' : path`/${p.exchange || 'amq.default'}`));
    return `The ${kind.noun} is revoked.`;
  });
