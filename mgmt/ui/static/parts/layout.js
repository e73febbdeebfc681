// What every page is built from.

import { h } from '../lib/dom.js';
import { capital, dateTime, plain, relative, visible } from '../lib/format.js';
import { explain } from '../lib/session.js';
import { icon } from './icons.js';

/** @import { Child, Props } from '../lib/dom.js' */
/** @typedef {'ok' | 'info' | 'warning' | 'critical'} Tone */

/** @param {string} severity @returns {Tone} */
export const toneOf = (severity) => (severity === 'ok' || severity === 'warning' || severity === 'critical' ? severity : 'info');

/**
 * @param {{ title: string, parent?: [label: string, href: string], about?: Child, actions?: Child, tabs?: Child }} header
 * @param {Child[]} content
 */
export function page({ title, parent, about, actions, tabs }, ...content) {
  document.title = `${visible(title)} · Leveret`;
  return [
    h('header.page-header',
      h('div.page-title',
        parent && h('a.parent', { href: parent[1] }, icon('left'), parent[0]),
        h('h1', name(title)),
        about && h('div.about', about)),
      h('div.actions', actions)),
    tabs,
    h('div.stack', content),
  ];
}

/** @param {([id: string, label: Child, href: string] | false)[]} all @param {string} current */
export const tabs = (all, current) => h('nav.tabs', { 'aria-label': 'Sections' },
  all.map((tab) => tab && h('a', { href: tab[2], 'aria-current': tab[0] === current && 'page' }, tab[1])));

/** @param {string | { title: string, note?: Child, actions?: Child }} header @param {Child[]} content */
export function card(header, ...content) {
  const { title, note, actions } = typeof header === 'string' ? { title: header, note: null, actions: null } : header;
  return h('section.card', { 'aria-label': title, key: title },
    h('header', h('h2', title), note && h('span.muted', note), h('div.actions', actions)), content);
}

/** @param {Child[]} content */
export const padded = (...content) => h('div.padded', content);

/** @param {Child[]} cards */
export const sideBySide = (...cards) => h('div.side-by-side', cards);

/** @typedef {[label: string, value: Child] | false | null | undefined} Fact */

/** @param {Fact[]} all */
export const facts = (all) => h('dl.facts', all.map((fact) => fact && h('div', h('dt', name(fact[0])), h('dd', fact[1]))));

/** @param {([label: string, value: Child, href?: string] | false)[]} all */
export const figures = (all) => h('div.figures', all.map((figure) => figure &&
  h(figure[2] ? 'a.figure' : 'div.figure', { href: figure[2] }, h('span', figure[0]), h('strong', figure[1]))));

/** A long name breaks anywhere rather than widen its table, and a short one never does. */
const shortName = 9;
const longName = 24;

/** Shows a name that a user chose. @param {string} text */
export const name = (text) => h('bdi', { class: text.length > longName ? 'long' : text.length <= shortName && 'short' }, visible(text));

/** @param {unknown} value */
export const code = (value) => (value === '' ? muted('(empty)') : h('code', name(plain(value))));

/** @param {Child} text */
export const muted = (text) => h('span.muted', text);

export const none = muted('–');

/** @param {Child} text @param {Tone | ''} [tone] @param {string} [title] */
export const badge = (text, tone = '', title) => h('span.badge', { class: tone, title }, text);

/** @param {Child[]} all */
export const inline = (...all) => h('span.inline', all);

/** @param {Record<string, unknown>} table @param {(key: string, value: unknown) => string} [show] */
export function pairs(table, show = (_, value) => plain(value)) {
  const all = Object.entries(table);
  return all.length === 0 ? none : inline(all.map(([key, value]) => h('span.pair', muted(name(key)), ' ', name(show(key, value)))));
}

/** @param {number} epochMillis */
export const when = (epochMillis) => h('time', { title: dateTime(epochMillis) }, relative(epochMillis));

/** @param {Child} label @param {(event: MouseEvent) => unknown} onclick @param {Props} [props] a class is primary, danger, small or quiet */
export const button = (label, onclick, props = {}) => h('button.button', { type: 'button', onclick, ...props }, label);

/** @param {string} label @param {() => unknown} onclick */
export const addButton = (label, onclick) => button([icon('plus'), label], onclick, { class: 'primary' });

/** @param {Tone} tone @param {Child} title @param {Child[]} content */
export const notice = (tone, title, ...content) => h('div.notice', { class: tone }, icon(tone), h('div', h('strong', title), content));

/** @param {string} title @param {Child} [hint] */
export const empty = (title, hint) => h('div.empty', h('strong', title), hint && h('p', hint));

/** @param {unknown} error */
export const failure = (error) => h('div', { role: 'alert' }, notice('critical', visible(capital(explain(error)))));

export const loading = h('div.loading', { role: 'status', 'aria-label': 'Loading' }, h('i'), h('i'), h('i'));

/**
 * Shows a resource, or why it is not there.
 * @template T @param {import('../lib/live.js').Resource<T>} resource @param {(data: T) => Child} view @param {string} [missing] stands for a 404
 */
export function loaded({ data, error }, view, missing = 'It does not exist') {
  if (data !== undefined) return view(data);
  if (!error) return loading;
  if (error.status === 404) return empty(missing, 'It may have been deleted or closed, or the address may be mistyped.');
  if (error.status === 401) return empty('You may not see this', visible(error.message));
  return error.unreachable ? empty('Waiting for the node') : padded(failure(error));
}

/** @param {number} fraction @param {Child} label @param {boolean} [alarm] */
export const gauge = (fraction, label, alarm = false) => h('div.gauge', { class: alarm ? 'critical' : fraction > 0.8 && 'warning' },
  h('span', label), h('div', h('i', { style: { width: `${Math.min(fraction || 0, 1) * 100}%` } })));
