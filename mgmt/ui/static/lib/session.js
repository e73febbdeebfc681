// Who is logged in, and which vhost they are looking at.

import { ApiError, hooks, path, request } from './api.js';
import { redraw } from './dom.js';
import { watch } from './live.js';
import { forgetPageState } from './location.js';
import { prefer, preference } from './preferences.js';

/** @typedef {{ name: string, tags: string[] }} Identity */

/** @type {{ user: Identity | null, checked: boolean, expired: boolean }} */
export const session = { user: null, checked: false, expired: false };

hooks.loginRequired = () => {
  Object.assign(session, { user: null, checked: true, expired: session.expired || session.user !== null });
  redraw();
};

/** Follows a change of the user's tags, too. */
export function watchIdentity() {
  /** @type {import('./live.js').Resource<Identity>} */
  const identity = watch('whoami', { every: 30_000 });
  if (identity.data) Object.assign(session, { user: identity.data, checked: true });
  else if (identity.error?.status === 401) Object.assign(session, { user: null, checked: true });
  return identity;
}

/** @param {string} username @param {string} password */
export async function logIn(username, password) {
  /** @type {Identity} */
  const user = await request('POST', 'login', { body: { username, password } });
  forgetPageState();
  Object.assign(session, { user, expired: false });
}

export async function logOut() {
  await request('POST', 'logout');
  forgetPageState();
  Object.assign(session, { user: null, expired: false });
}

/** It only spares the user what the node would refuse. @param {'administrator' | 'monitoring' | 'policymaker'} tag */
export const may = (tag) => Boolean(session.user?.tags.some((own) => own === tag || own === 'administrator'));

export function vhostNames() {
  /** @type {import('./live.js').Resource<{ name: string }[]>} */
  const vhosts = watch('vhosts?columns=name', { slot: 'vhost names' });
  return vhosts.data?.map((vhost) => vhost.name);
}

/** Is empty for all vhosts, and in place of one that is gone. */
export function chosenVHost() {
  const names = vhostNames();
  if (names && !names.includes(preference('vhost'))) prefer('vhost', '');
  return preference('vhost');
}

/** Narrows a list's path to the chosen vhost. @param {string} list */
export const inChosenVHost = (list) => list + (chosenVHost() && path`/${chosenVHost()}`);

export const spansVHosts = () => chosenVHost() === '' && vhostNames()?.length !== 1;

export const defaultVHost = () => chosenVHost() || (vhostNames()?.[0] ?? '/');

/** @param {unknown} error */
export function explain(error) {
  if (!(error instanceof Error)) return String(error);
  return error instanceof ApiError && error.status === 401 && error.code !== 'login_failed' ? `Not allowed: ${error.message}` : error.message;
}
