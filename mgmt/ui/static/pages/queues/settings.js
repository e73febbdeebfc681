// Each of a queue's settings with its source, edited in place.

import { request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { watch } from '../../lib/live.js';
import { offers, settingText } from '../../lib/settings.js';
import { openDialog } from '../../parts/dialog.js';
import { newEntry, valueControl, valueHint, valueOf } from '../../parts/entries.js';
import { field } from '../../parts/form.js';
import { badge, button, card, facts, failure, inline, muted, name, none, notice, pairs } from '../../parts/layout.js';
import { policyLink } from '../../parts/links.js';
import { isShown, lossNotice, removesAny } from '../../parts/loss.js';
import { table } from '../../parts/table.js';

/** @import { Offer } from '../../lib/settings.js' */
/** @import { Queue, Setting } from '../../lib/types.js' */
/** @import { LossPreview } from '../../parts/loss.js' */
/** @typedef {{ key: string, offer?: Offer, setting?: Setting }} Row the key has no "x-" */

/** @param {Queue} queue @param {string} url */
export function settingsTab(queue, url) {
  const editable = offers(queue.type === 'stream' ? 'stream' : 'queue');
  const keys = new Set([...editable.map((offer) => offer.key.slice(2)), ...Object.keys(queue.settings)]);
  /** @type {Row[]} */
  const rows = [...keys].map((key) => ({ key, offer: editable.find((offer) => offer.key === `x-${key}`), setting: queue.settings[key] }));
  rows.sort((a, b) => Number(!a.setting) - Number(!b.setting));
  return [
    card({ title: 'Settings in force', note: 'An edit beats the argument and the policy, and never an operator policy.' }, table([
      { title: 'Setting', cell: (row) => inline(row.offer?.label ?? row.key, row.offer && h('code.muted.optional', row.offer.key)) },
      { title: 'Value', cell: (row) => (row.setting ? name(settingText(row.key, row.setting.value)) : none) },
      { title: 'Source', cell: (row) => row.setting && source(queue, row.setting) },
      { title: 'Actions', class: 'buttons', cell: (row) => actions(queue, url, row) },
    ], rows, { key: (row) => row.key })),
    card('Where they come from', facts([
      ['Arguments', pairs(queue.arguments)],
      ['Policy', queue.policy === null ? none : policyLink(queue.policy)],
      ['Operator policy', queue.operator_policy === null ? none : policyLink(queue.operator_policy)],
    ])),
  ];
}

/** @param {Queue} queue @param {Setting} setting */
function source(queue, setting) {
  const policy = { policy: queue.policy, 'operator policy': queue.operator_policy }[setting.source];
  return inline(setting.source === 'default' ? muted('default') : badge(setting.source, setting.source === 'edit' ? 'info' : ''), policy && policyLink(policy));
}

/** @param {Queue} queue @param {string} url @param {Row} row */
function actions(queue, url, { offer, setting }) {
  if (!offer) return null;
  const verb = setting ? 'Edit' : 'Set';
  return [
    (setting?.source === 'argument' || setting?.source === 'edit') &&
      button('Remove', () => unset(queue, url, offer), { class: 'small', 'aria-label': `Remove ${offer.label}` }),
    button(verb, () => edit(queue, url, offer, setting), { class: 'small', 'aria-label': `${verb} ${offer.label}` }),
  ];
}

/** @param {string} url @param {Offer} offer @param {unknown} value @returns {LossPreview} */
const previewEdit = (url, offer, value) => watch(`${url}/preview`, { body: { arguments: { [offer.key]: value } } });

/** @param {Queue} queue @param {string} url @param {Offer} offer @param {Setting} [setting] */
function edit(queue, url, offer, setting) {
  const entry = newEntry(offer, setting?.value);
  /** @type {LossPreview | undefined} */
  let preview;

  function previewSection() {
    preview = undefined;
    if (entry.text === '' && entry.type !== 'text') return null;
    try {
      preview = previewEdit(url, offer, valueOf(entry));
    } catch (error) {
      return failure(error);
    }
    return lossNotice(preview);
  }

  openDialog({
    title: 'Change a setting',
    action: 'Save',
    danger: () => removesAny(preview),
    ready: () => isShown(preview),
    body: () => [
      field(offer.label, valueControl(entry), valueHint(entry)),
      h('p.muted', 'It holds at once, for the messages already in ', name(queue.name), ' too. Applications may go on declaring the old arguments.'),
      setting?.source === 'operator policy' && notice('info', 'An operator policy sets this, and an edit cannot loosen it.'),
      previewSection(),
    ],
    async submit() {
      await request('PATCH', url, { body: { arguments: { [offer.key]: valueOf(entry) } } });
      return `${offer.label} is saved.`;
    },
  });
}

/** @param {Queue} queue @param {string} url @param {Offer} offer */
const unset = (queue, url, offer) => openDialog({
  title: 'Remove setting?',
  action: 'Remove setting',
  danger: true,
  ready: () => isShown(previewEdit(url, offer, null)),
  body: () => [
    h('p', h('strong', name(queue.name)), ` loses its own ${offer.key}. If a policy has a value, that holds instead.`),
    lossNotice(previewEdit(url, offer, null)),
  ],
  submit: () => request('PATCH', url, { body: { arguments: { [offer.key]: null } } }).then(() => `${offer.label} is removed.`),
});
