// The messages in a queue, a stream or a delaying exchange. Looking changes nothing.

import { path } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { bytes, count, dateTime, plural, relative } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { href, pageState, param, setParams } from '../../lib/location.js';
import { chooser, input } from '../../parts/form.js';
import { icon } from '../../parts/icons.js';
import { badge, button, empty, inline, loaded, loading, muted, name, when } from '../../parts/layout.js';
import { queueLink } from '../../parts/links.js';
import { searchBox } from '../../parts/table.js';
import { glimpse, messageView } from './content.js';
import { repair, repairsCard } from './repair.js';
import { pageSize, rescan, scan } from './scan.js';

/** @import { Message } from '../../lib/types.js' */
/** @import { Scan } from './scan.js' */
/** @typedef {{ kind: 'queue' | 'exchange', vhost: string, name: string, url: string, isStream: boolean }} Source */

const conditions = ['search', 'routing_key', 'header', 'state'];
const fromTheStart = { cursor: null, back: null, open: null };

/** @returns {Record<string, string>} */
const match = () => Object.fromEntries(conditions.map((key) => [key, param(key)]).filter(([, value]) => value !== ''));

const isFiltered = () => Object.keys(match()).length > 0;

/** Is Skip, or for a stream From offset. @param {Source} source */
function start(source) {
  if (param('from') === '') return {};
  return source.isStream ? { stream_offset: param('from') } : { offset: param('from') };
}

/** @param {Source} source */
export function messagesTab(source) {
  const newestFirst = param('newest') !== '';
  const back = param('back') !== '';
  const position = param('cursor') ? { cursor: param('cursor') } : start(source);
  const page = scan(`${source.url}/messages`, { ...match(), ...position, reverse: newestFirst !== back });
  const items = back ? page.items.toReversed() : page.items;
  return [
    h('section.card', { 'aria-label': 'Messages' },
      filters(source),
      choiceBar(source, page),
      items.map((message) => row(source, page, message)),
      page.error && loaded({ error: page.error, stale: false }, () => null),
      items.length === 0 && !page.error && noRows(page),
      footer(page, back)),
    repairsCard(source),
  ];
}

/** A search that was stopped may yet find some, and so says nothing. @param {Scan} page */
function noRows(page) {
  if (page.running) return loading;
  const reachedTheEnd = page.next === null && page.answers > 0;
  return reachedTheEnd && empty(isFiltered() ? 'No message matches' : 'There are no messages here');
}

/** @param {Source} source */
function filters(source) {
  const typed = () => ({ search: param('search'), routing_key: param('routing_key'), header: param('header'), from: param('from') });
  const state = pageState('filters', () => ({ applied: '', form: typed() }));
  if (state.applied !== JSON.stringify(typed())) Object.assign(state, { applied: JSON.stringify(typed()), form: typed() });
  const { form } = state;
  /** @param {import('../../lib/location.js').Query} [changes] */
  const apply = (changes) => {
    setParams({ ...form, ...fromTheStart, ...changes });
    rescan();
  };
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    apply();
  };
  /** @param {keyof typeof form} key @param {string} label */
  const narrow = (key, label) => input(form, key, { class: `filter-${key}`, 'aria-label': label, placeholder: label });
  return h('form.toolbar.filters', { onsubmit },
    searchBox('Text in a body, header or key', form.search, (text) => { form.search = text; }),
    narrow('routing_key', 'Routing key'), narrow('header', 'Header=value'), narrow('from', source.isStream ? 'From offset' : 'Skip'),
    !source.isStream && chooser(param('state'), [['', 'Any state'], 'ready', 'unacknowledged', 'delayed', 'dead', 'due', 'parked'], (chosen) => apply({ state: chosen }), { 'aria-label': 'State' }),
    chooser(param('newest'), [['', 'Oldest first'], ['true', 'Newest first']], (newest) => apply({ newest }), { 'aria-label': 'Order' }),
    h('button.button', { type: 'submit' }, 'Search'));
}

/**
 * Says what the buttons act on: the ticked messages, or else all that the listing has, on every page.
 * @param {Source} source @param {Set<string>} chosen @returns {{ choice: import('./repair.js').Choice, scope: string }}
 */
function actedOn(source, chosen) {
  const order = param('newest') === '' ? {} : { reverse: true };
  if (chosen.size > 0) return { choice: { ids: [...chosen], ...order }, scope: count(chosen.size) };
  if (isFiltered()) return { choice: { match: match(), ...start(source), ...order }, scope: 'matching' };
  return { choice: { all: true, ...start(source), ...order }, scope: param('from') === '' ? 'all' : 'the rest' };
}

/** @param {Source} source @param {Scan} page */
function choiceBar(source, { items, chosen }) {
  if (items.length === 0) return null;
  const { choice, scope } = actedOn(source, chosen);
  const toggleAll = () => (chosen.size > 0 ? chosen.clear() : items.forEach((message) => chosen.add(message.id)));
  return h('div.toolbar',
    h('div.check', h('label', h('input', { type: 'checkbox', checked: chosen.size > 0, onchange: toggleAll }), muted(chosen.size > 0 ? `${count(chosen.size)} chosen` : 'Choose this page'))),
    h('div.actions',
      !source.isStream && items.some((message) => message.replay_to !== null) && button(`Replay ${scope}`, () => repair(source, 'replay', choice), { class: 'small primary' }),
      !source.isStream && button(`Move ${scope}`, () => repair(source, 'move', choice), { class: 'small' }),
      button(`Download ${scope}`, () => repair(source, 'download', choice), { class: 'small' }),
      !source.isStream && button(`Delete ${scope}`, () => repair(source, 'delete', choice), { class: 'small danger' })));
}

/** @param {Message} message */
const marks = (message) => [
  message.state !== 'ready' && badge(message.due_at ? `due ${relative(message.due_at)}` : message.state, ['dead', 'parked'].includes(message.state) ? 'warning' : 'info', message.reason),
  message.delivery_count > 0 ? badge(`returned ${count(message.delivery_count)}×`, 'warning') : message.redelivered && badge('redelivered'),
  message.replay_to !== null && message.state !== 'parked' && badge('dead letter'),
];

/** @param {Source} source @param {Scan} page @param {Message} message */
function row(source, { chosen }, message) {
  const open = param('open') === message.id;
  const permalink = h('a.button.small', { href: href([`${source.kind}s`, source.vhost, source.name, 'messages', message.id]) }, message.payload_truncated ? 'Show more' : 'Open');
  return h('div.message', { key: message.id },
    h('div.message-line',
      h('input', { type: 'checkbox', 'aria-label': 'Choose this message', checked: chosen.has(message.id), onchange: () => chosen.delete(message.id) || chosen.add(message.id) }),
      h('button', { type: 'button', 'aria-expanded': open, onclick: () => setParams({ open: !open && message.id }) },
        icon(open ? 'down' : 'right'),
        h('span.optional', message.stream_offset !== undefined && muted(`${message.stream_offset} · `), name(message.routing_key)),
        h('code', glimpse(message)),
        inline(marks(message)),
        h('span.number.muted.optional', bytes(message.payload_bytes)),
        h('span.number.muted.optional', when(message.arrived_at)))),
    open && detail(source, message, permalink));
}

/** @param {Source} source @param {Message} message @param {import('../../lib/dom.js').Child} actions */
const detail = (source, message, actions) => messageView(source.vhost, message, [
  ['State', inline(message.state, message.reason && muted(message.reason))],
  ['Arrived', dateTime(message.arrived_at)],
  message.due_at !== undefined && ['Due', dateTime(message.due_at)],
  message.stream_offset !== undefined && ['Offset', count(message.stream_offset)],
  message.replay_to !== null && ['A replay goes to', queueLink(source.vhost, message.replay_to)],
], [h('a.button.small', { href: `api/${source.url}${path`/messages/${message.id}/body`}`, download: true }, 'Save'), actions]);

/** @param {Scan} page @param {boolean} back */
function footer(page, back) {
  const stopped = !page.running && (page.next !== null || page.answers === 0) && page.items.length < pageSize;
  const [earlier, later] = back ? [page.next, page.previous] : [page.previous, page.next];
  /** @param {'left' | 'right'} face @param {string} label @param {string | null} cursor */
  const step = (face, label, cursor) => button(icon(face), () => setParams({ cursor, back: face === 'left', open: null }),
    { class: 'small', 'aria-label': label, disabled: page.running || cursor === null });
  const progress = isFiltered()
    ? `${count(page.items.length)} found in ${count(page.scanned)} of ${plural(page.total, 'message')}`
    : `${count(page.items.length)} of ${plural(page.total, 'message')}`;
  return h('footer.pager',
    h('span.muted', { role: 'status' }, page.running && !page.error && 'Reading… ', stopped && 'Stopped. ', page.answers > 0 && progress),
    page.running && !page.error && button('Stop', () => { page.running = false; }, { class: 'small' }),
    stopped && button('Go on', () => { page.running = true; }, { class: 'small' }),
    h('div.actions', button('Reload', rescan, { class: 'small' }), step('left', 'Previous page', earlier), step('right', 'Next page', later)));
}

const mostShown = 1 << 20;

/** @param {Source} source @param {string} id */
export function messagePage(source, id) {
  /** @type {import('../../lib/live.js').Resource<Message>} */
  const resource = watch(source.url + path`/messages/${id}?truncate=${mostShown}`, { every: Infinity });
  const choice = { ids: [id] };
  return loaded(resource, (message) => h('section.card',
    h('header', h('h2', 'Message'), inline(marks(message)), !source.isStream && h('div.actions',
      message.replay_to !== null && button('Replay', () => repair(source, 'replay', choice), { class: 'small primary' }),
      button('Move', () => repair(source, 'move', choice), { class: 'small' }),
      button('Delete message', () => repair(source, 'delete', choice), { class: 'small danger' }))),
    detail(source, message, null)), 'This message has left');
}
