// What the forms of shovels, upstreams and sets have in common. No password is put on the page.

import { path, request } from '../../lib/api.js';
import { watch } from '../../lib/live.js';
import { defaultVHost } from '../../lib/session.js';
import { openDialog } from '../../parts/dialog.js';
import { field, input, row, textArea, vhostField } from '../../parts/form.js';
import { notice } from '../../parts/layout.js';
import { parameterURL } from './status.js';

/** @import { Child } from '../../lib/dom.js' */
/** @import { Parameter } from '../../lib/types.js' */

const hidden = '••••••';

/** Each finds what comes before a secret, and the secret: the user's password, and that of a key file. */
const secrets = [/^(amqps?:\/\/[^:@/]*:)(.+)(?=@)/i, /([?&]password=)([^&]+)/];

/** @param {unknown} value one URI or a list @returns {string[]} */
const listOf = (value) => [value].flat().filter((uri) => typeof uri === 'string');

/** Gives URIs without their credentials, their queries and the usual scheme. @param {unknown} value */
export const addresses = (value) => listOf(value).map((uri) =>
  uri.replace(/\/\/.*@/, '//').replace(/\?.*/, '').replace(/^amqp:\/\//i, '').replace(/^(?=\/|$)/, 'this broker'));

/** @typedef {{ text: string, stored: string[] }} URIs */

/** @param {string} uri */
const masked = (uri) => secrets.reduce((text, secret) => text.replace(secret, `$1${hidden}`), uri);

/** @param {unknown} value @returns {URIs} */
export const toURIs = (value) => ({ text: listOf(value).map(masked).join('\n'), stored: listOf(value) });

/** Puts back a secret that was left hidden, if the stored URIs agree on it. @param {string} line @param {RegExp} secret @param {string[]} stored */
function restored(line, secret, stored) {
  const [, before, typed] = secret.exec(line) ?? [];
  if (typed !== hidden) return line;
  const known = new Set();
  for (const uri of stored) {
    const [, storedBefore, storedSecret] = secret.exec(uri) ?? [];
    if (storedBefore === before) known.add(storedSecret);
  }
  if (known.size !== 1) return line;
  const [only] = known;
  return line.replace(secret, () => before + only); // a function, as a secret may have a "$"
}

/** Gives a typed URI its hidden secrets back. @param {string} line @param {string[]} stored */
function unmasked(line, stored) {
  const unchanged = stored.find((one) => masked(one) === line);
  const uri = unchanged ?? secrets.reduce((done, secret) => restored(done, secret, stored), line);
  if (uri.includes('•')) throw new Error(`Type the password of ${addresses(line)[0]} in place of the dots.`);
  return uri;
}

/** @param {URIs} uris @returns {string | string[]} */
export function fromURIs({ text, stored }) {
  const lines = text.split('\n').map((line) => line.trim()).filter((line) => line !== '');
  const uris = lines.map((line) => unmasked(line, stored));
  return uris.length === 1 ? uris[0] : uris;
}

/** @param {string} label @param {URIs} uris @param {string} hint @param {import('../../lib/dom.js').Props} [props] */
export const urisField = (label, uris, hint, props) => field(label, textArea(uris, 'text', { rows: 2, placeholder: 'amqp://user:password@host/vhost', ...props }),
  uris.text.includes(hidden) ? 'One a line. The dots keep the stored password.' : hint);

/**
 * @param {{ component: string, noun: string, given?: Parameter, body: (vhost: string) => Child, value: (vhost: string) => unknown }} form
 */
export function editParameter({ component, noun, given, body, value }) {
  const place = { component, vhost: given?.vhost ?? defaultVHost(), name: given?.name ?? '' };
  function isTaken() {
    /** @type {import('../../lib/live.js').Resource<{ name: string }[]>} */
    const others = watch(path`parameters/${component}/${place.vhost}?columns=name`, { slot: 'parameter names' });
    return others.data?.some((other) => other.name === place.name);
  }
  openDialog({
    title: `${given ? 'Edit' : 'New'} ${noun}`,
    action: `Save ${noun}`,
    wide: true,
    body: () => [
      row(field('Name', input(place, 'name', { required: true, disabled: Boolean(given) })), !given && vhostField(place)),
      !given && isTaken() && notice('warning', 'This name is taken, and saving replaces what has it.'),
      body(place.vhost),
    ],
    submit: () => request('PUT', parameterURL(place), { body: { value: value(place.vhost) } }).then(() => `The ${noun} ${place.name} is saved.`),
  });
}

/** @type {import('../../lib/settings.js').Offer[]} */
export const commonOffers = [
  { key: 'ack-mode', label: 'Acknowledge', kind: ['on-confirm', 'on-publish', 'no-ack'], hint: 'Only on-confirm, the default, never loses a message' },
  { key: 'reconnect-delay', label: 'Reconnect after', kind: 'number', hint: 'Seconds' },
];
