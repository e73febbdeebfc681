import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { count, visible } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { param, setParams } from '../../lib/location.js';
import { defaultVHost, inChosenVHost, may } from '../../lib/session.js';
import { offers, settingText } from '../../lib/settings.js';
import { openDialog } from '../../parts/dialog.js';
import { entriesEditor, toEntries, toTable } from '../../parts/entries.js';
import { field, input, row, select, vhostField, wholeNumber } from '../../parts/form.js';
import { addButton, badge, button, card, code, empty, failure, inline, loaded, muted, name, notice, page, pairs } from '../../parts/layout.js';
import { exchangeTitle } from '../../parts/links.js';
import { isShown, losses, removesAny } from '../../parts/loss.js';
import { searchBox, table, vhostColumn } from '../../parts/table.js';

/** @import { Resource } from '../../lib/live.js' */
/** @import { Policy, PolicyEffect, PolicyPreview, Setting } from '../../lib/types.js' */
/** @typedef {{ url: string, title: string, noun: string, note: string, use: 'policy' | 'operator', role: 'policymaker' | 'administrator', targets: string[] }} Kind */

const queueTargets = ['queues', 'classic_queues', 'quorum_queues', 'streams'];

/** @type {Kind[]} */
const kinds = [
  {
    url: 'policies', title: 'Policies', noun: 'policy', use: 'policy', role: 'policymaker', targets: [...queueTargets, 'exchanges', 'all'],
    note: 'Of those that match a name, only the one of highest priority counts.',
  },
  {
    url: 'operator-policies', title: 'Operator policies', noun: 'operator policy', use: 'operator', role: 'administrator', targets: queueTargets,
    note: 'Limits that no argument, policy or edit can lift.',
  },
];

export const policiesPage = () => page({
  title: 'Policies',
  actions: [searchBox('Filter by name', param('q'), (q) => setParams({ q })), may('policymaker') && addButton('New policy', () => editPolicy(kinds[0]))],
}, kinds.map(policiesCard));

/** @param {Kind} kind */
function policiesCard(kind) {
  /** @type {Resource<Policy[]>} */
  const policies = watch(inChosenVHost(kind.url));
  const filter = param('q').toLowerCase();
  const actions = kind.use === 'operator' && may(kind.role) && button('New operator policy', () => editPolicy(kind), { class: 'small' });
  return card({ title: kind.title, note: kind.note, actions }, loaded(policies, (all) => table([
    { title: 'Name', cell: (policy) => h('strong', name(policy.name)) },
    vhostColumn(),
    { title: 'Pattern', cell: (policy) => inline(code(policy.pattern), badge(policy['apply-to'].replace('_', ' '))) },
    { title: 'Definition', class: 'optional', cell: (policy) => pairs(policy.definition, settingText) },
    { title: 'Priority', class: 'number optional', cell: (policy) => policy.priority },
    may(kind.role) && {
      title: 'Actions',
      class: 'buttons',
      cell: (policy) => [button('Edit', () => editPolicy(kind, policy), { class: 'small' }), button('Delete', () => deletePolicy(kind, policy), { class: 'small danger' })],
    },
  ], all.filter((policy) => policy.name.toLowerCase().includes(filter)), {
    key: (policy) => path`${policy.vhost}/${policy.name}`,
    whenEmpty: empty(filter ? `No ${kind.noun} matches the filter` : `There is no ${kind.noun}`),
  })));
}

/** @param {Kind} kind @param {Policy} [policy] */
function editPolicy(kind, policy) {
  const form = {
    vhost: policy?.vhost ?? defaultVHost(), name: policy?.name ?? '', pattern: policy?.pattern ?? '',
    target: policy?.['apply-to'] ?? 'queues', priority: String(policy?.priority ?? 0),
  };
  const entries = toEntries(policy?.definition ?? {}, offers(kind.use));
  const url = () => path`${kind.url}/${form.vhost}/${form.name}`;
  const value = () => ({ pattern: form.pattern, 'apply-to': form.target, priority: wholeNumber(form.priority, 'The priority'), definition: toTable(entries) });
  /** @type {Resource<PolicyPreview> | undefined} */
  let preview;

  function previewSection() {
    preview = undefined;
    const unfinished = form.name === '' || entries.length === 0 || entries.some((entry) => entry.key === '' || (entry.text === '' && entry.type !== 'text'));
    if (unfinished) return notice('info', 'Give it a name and a setting, and you will see what it changes before you save it.');
    try {
      preview = watch(`${url()}/preview`, { body: value(), slot: 'policy preview' });
    } catch (error) {
      return failure(error);
    }
    return preview.error ? failure(preview.error) : loaded(preview, effects);
  }

  function isTaken() {
    /** @type {Resource<Policy[]>} */
    const others = watch(path`${kind.url}/${form.vhost}`, { slot: 'policy names' });
    return others.data?.some((other) => other.name === form.name);
  }

  openDialog({
    title: `${policy ? 'Edit' : 'New'} ${kind.noun}`,
    action: 'Save policy',
    wide: true,
    ready: () => isShown(preview),
    danger: () => removesAny(preview),
    body: () => [
      row(field('Name', input(form, 'name', { required: true, disabled: Boolean(policy) })), !policy && vhostField(form)),
      !policy && isTaken() && notice('warning', 'There is a policy of this name, and saving replaces it.'),
      row(field('Pattern', input(form, 'pattern'), 'A regular expression, as in ^orders\\.'),
        field('Applies to', select(form, 'target', [...new Set([...kind.targets, form.target])])), field('Priority', input(form, 'priority'))),
      entriesEditor('Definition', 'a setting', entries, offers(kind.use)),
      previewSection(),
    ],
    submit: () => request('PUT', url(), { body: value() }).then(() => `The policy ${form.name} is saved.`),
  });
}

/** @param {Kind} kind @param {Policy} policy */
function deletePolicy(kind, policy) {
  const url = path`${kind.url}/${policy.vhost}/${policy.name}`;
  /** @returns {Resource<PolicyPreview>} */
  const preview = () => watch(`${url}/preview`, { body: { delete: true } });
  openDialog({
    title: `Delete ${kind.noun}?`,
    action: 'Delete policy',
    danger: true,
    ready: () => isShown(preview()),
    wide: true,
    body: () => [
      h('p', 'This deletes ', h('strong', name(policy.name)), ' from vhost ', name(policy.vhost), '.'),
      loaded(preview(), effects),
    ],
    submit: () => request('DELETE', url).then(() => `The policy ${policy.name} is deleted.`),
  });
}

/** @param {string} key @param {Setting | null} setting */
const valueText = (key, setting) => (setting ? [name(settingText(key, setting.value)), muted(` (${setting.source})`)] : muted('unset'));

/** @param {PolicyEffect} item */
const changes = ({ settings, ignored }) => [
  settings.map(({ key, before, after }) => h('div', code(key), ' ', valueText(key, before), ' → ', after ? valueText(key, after) : badge('lost', 'warning'))),
  ignored.map(({ key, reason }) => h('div', code(key), ' ', badge('no effect'), ' ', muted(name(reason)))),
  settings.length + ignored.length === 0 && muted('No change'),
];

/** @param {PolicyPreview} preview */
export const effects = ({ summary, losing, total, items, loss }) => h('section.stack', { 'aria-label': 'Preview' },
  losses(loss),
  notice(losing > 0 ? 'warning' : 'info', visible(summary)),
  items.length > 0 && h('div.card', table([
    { title: 'Name', cell: (item) => inline(name(exchangeTitle(item.name)), item.kind === 'exchange' && badge('exchange')) },
    {
      title: 'Policy',
      class: 'optional',
      cell: ({ policy_before: before, policy_after: after }) => [before !== after && [muted(name(before ?? 'none')), ' → '], name(after ?? 'none')],
    },
    { title: 'Settings', cell: changes },
  ], items), total > items.length && h('footer.pager.muted', `The first ${count(items.length)} of ${count(total)}`)));
