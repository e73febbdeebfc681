// Fields that read and write one property of an object, which outlasts every redraw.

import { h } from '../lib/dom.js';
import { visible } from '../lib/format.js';
import { vhostNames } from '../lib/session.js';

/** @import { Child, Props } from '../lib/dom.js' */
/** @typedef {{ target: HTMLInputElement }} Typed */
/** @typedef {string | [value: string, label: string]} Choice */

/** @param {string} label @param {Child} control @param {Child} [hint] */
export const field = (label, control, hint) => h('div.field', { key: label }, h('label', h('span', label), control), hint && h('small', hint));

/** @param {Child[]} fields */
export const row = (...fields) => h('div.field-row', fields);

/** @template {string} K @param {Record<K, string>} state @param {K} key @returns {Props} */
const bound = (state, key) => ({
  value: state[key], spellcheck: 'false', autocapitalize: 'off', autocomplete: 'off',
  oninput: (/** @type {Typed} */ event) => { state[key] = event.target.value; },
});

/** @template {string} K @param {Record<NoInfer<K>, string>} state @param {K} key @param {Props} [props] */
export const input = (state, key, props = {}) => h('input', { ...bound(state, key), ...props });

/** @template {string} K @param {Record<NoInfer<K>, string>} state @param {K} key @param {Props} [props] */
export const textArea = (state, key, props = {}) => h('textarea', { rows: 5, ...bound(state, key), ...props });

/** @param {string} value @param {Choice[]} choices @param {(value: string) => void} change @param {Props} [props] */
export const chooser = (value, choices, change, props = {}) =>
  h('select', { value, onchange: (/** @type {Typed} */ event) => change(event.target.value), ...props },
    choices.map((choice) => (typeof choice === 'string' ? [choice, choice] : choice)).map(([id, label]) => h('option', { value: id }, visible(label))));

/** @template {string} K @param {Record<NoInfer<K>, string>} state @param {K} key @param {Choice[]} choices @param {Props} [props] */
export const select = (state, key, choices, props) => chooser(state[key], choices, (value) => { state[key] = value; }, props);

/** @template {string} K @param {Record<NoInfer<K>, boolean>} state @param {K} key @param {string} label @param {string} [hint] */
export const checkbox = (state, key, label, hint) => h('div.check', h('label',
  h('input', { type: 'checkbox', checked: state[key], onchange: (/** @type {Typed} */ event) => { state[key] = event.target.checked; } }),
  label), hint && h('small', hint));

/** @template {string} K @param {Record<NoInfer<K>, string>} state @param {K} key @param {[value: string, label: string, hint: string][]} choices */
export const radios = (state, key, choices) => h('div.choices', { role: 'radiogroup' }, choices.map(([value, label, hint]) => h('div.check',
  h('label', h('input', { type: 'radio', name: key, checked: state[key] === value, onchange: () => { state[key] = value; } }), label),
  h('small', hint))));

/** @param {{ vhost: string }} state */
export const vhostField = (state) => field('Vhost', select(state, 'vhost', vhostNames() ?? [state.vhost]));

/** @param {string} text @param {string} what */
export function wholeNumber(text, what) {
  if (!/^\s*-?\d{1,15}\s*$/.test(text)) throw new Error(`${what} must be a whole number.`);
  return Number(text);
}
