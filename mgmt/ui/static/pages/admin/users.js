import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { watch } from '../../lib/live.js';
import { go, href } from '../../lib/location.js';
import { session } from '../../lib/session.js';
import { confirmDanger, openDialog } from '../../parts/dialog.js';
import { checkbox, field, input, row } from '../../parts/form.js';
import { addButton, badge, button, empty, inline, loaded, muted, name, notice, page } from '../../parts/layout.js';
import { userLink, vhostLink } from '../../parts/links.js';
import { mainList } from '../../parts/table.js';
import { limitsCard } from './limits.js';
import { permissionCards } from './permissions.js';

/** @import { Resource } from '../../lib/live.js' */
/** @import { Permission, User } from '../../lib/types.js' */

const roles = {
  management: 'This UI, for their own vhosts and connections',
  policymaker: 'That, and policies',
  monitoring: 'A view of every connection and node',
  administrator: 'Everything, users and vhosts too',
  impersonator: 'Publishing with another user’s id',
};

/** @param {User} user */
const marks = (user) => [
  user.tags.length > 0 ? user.tags.map((tag) => badge(name(tag))) : muted('AMQP only'), user.password_hash === '' && badge('no password', 'info'),
];

export function usersPage() {
  /** @type {Resource<Permission[]>} */
  const permissions = watch('permissions?columns=user,vhost');
  const byUser = Map.groupBy(permissions.data ?? [], (permission) => permission.user);
  return page({ title: 'Users', actions: addButton('New user', () => editUser()) }, mainList({
    url: 'users',
    noun: 'user',
    key: (/** @type {User} */ user) => user.name,
    whenEmpty: empty('There are no users'),
    columns: [
      { title: 'Name', sort: 'name', cell: (user) => userLink(user.name) },
      { title: 'Tags', sort: 'tags', cell: (user) => inline(marks(user)) },
      {
        title: 'Vhosts',
        cell: (user) => permissions.data && inline(byUser.get(user.name)?.map((p) => h('span.pair', vhostLink(p.vhost))) ?? badge('no access', 'warning')),
      },
    ],
  }));
}

/** @param {string} id */
export function userPage(id) {
  /** @type {Resource<User>} */
  const resource = watch(path`users/${id}`);
  const user = resource.data;
  return page({
    title: id,
    parent: ['Users', href(['users'])],
    about: user && marks(user),
    actions: user && [button('Edit user', () => editUser(user)), button('Delete', () => deleteUser(user), { class: 'danger' })],
  }, loaded(resource, () => [permissionCards({ user: id }), limitsCard('user', id)], 'There is no such user'));
}

/** A PUT would change what is there without a word. @param {string} list @param {string} wanted @param {string} noun */
export async function checkNameIsFree(list, wanted, noun) {
  /** @type {{ name: string }[]} */
  const all = await request('GET', `${list}?columns=name`);
  if (all.some((one) => one.name === wanted)) throw new Error(`There is a ${noun} of this name already.`);
}

/** @param {User} [user] */
function editUser(user) {
  const form = { name: user?.name ?? '', password: '', again: '', passwordless: user?.password_hash === '' };
  /** Tags that mean nothing here are kept. @type {Record<string, boolean>} */
  const tags = Object.fromEntries([...Object.keys(roles).map((tag) => [tag, false]), ...user?.tags.map((tag) => [tag, true]) ?? []]);
  const secret = { type: 'password', autocomplete: 'new-password', required: !user?.password_hash };
  openDialog({
    title: user ? 'Edit user' : 'New user',
    action: user ? 'Save' : 'Create user',
    body: () => [
      field('Name', input(form, 'name', { required: true, disabled: Boolean(user) })),
      !form.passwordless && row(
        field('Password', input(form, 'password', { ...secret, placeholder: secret.required ? '' : 'Unchanged' })), field('Password again', input(form, 'again', secret))),
      checkbox(form, 'passwordless', 'No password', 'For a user who logs in with a certificate.'),
      h('fieldset.entries', h('legend', 'Tags'), Object.keys(tags).map((tag) => checkbox(tags, tag, tag, Reflect.get(roles, tag)))),
      user?.name === session.user?.name && !tags.administrator && notice('warning', 'This is you. Without the administrator tag you cannot change it back.'),
    ],
    async submit() {
      if (!form.passwordless && form.password !== form.again) throw new Error('The two passwords differ.');
      if (!user) await checkNameIsFree('users', form.name, 'user');
      // An empty field keeps the present password.
      const password = form.passwordless ? { password_hash: '' } : form.password && { password: form.password };
      await request('PUT', path`users/${form.name}`, { body: { ...password, tags: Object.keys(tags).filter((tag) => tags[tag]) } });
      go(href(['users', form.name]));
      return `The user ${form.name} is saved.`;
    },
  });
}

/** @param {User} user */
const deleteUser = (user) => confirmDanger('Delete user', () => [
  h('p', 'This deletes ', h('strong', name(user.name)), ' with all permissions, and closes every connection of that user.'),
  user.name === session.user?.name && notice('warning', 'This is you. You will be logged out for good.'),
], async () => {
  await request('DELETE', path`users/${user.name}`);
  go(href(['users']));
  return `The user ${user.name} is deleted.`;
});
