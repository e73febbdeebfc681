// An editor of typed names and values: arguments, headers and policies' definitions.

import { focusFirst, h } from '../lib/dom.js';
import { bytes, duration } from '../lib/format.js';
import { isJSON, parse } from '../lib/json.js';
import { chooser, input, select } from './form.js';
import { icon } from './icons.js';
import { button } from './layout.js';

/** @import { Kind, Offer } from '../lib/settings.js' */
/** @typedef {{ id: number, key: string, text: string, type: string, offer?: Offer }} Entry */

let lastID = 0;

/** @param {Kind} kind */
function typeOf(kind) {
  if (Array.isArray(kind)) return 'text';
  return kind === 'text' || kind === 'boolean' || kind === 'json' ? kind : 'number';
}

/** Is what a new entry's field starts with. @param {Kind} kind */
function firstText(kind) {
  if (Array.isArray(kind)) return kind[0];
  return kind === 'boolean' ? 'true' : '';
}

/** @param {Offer} [offer] @param {unknown} [value] @param {string} [key] @returns {Entry} */
export function newEntry(offer, value, key = offer?.key ?? '') {
  const id = ++lastID;
  if (value === undefined) {
    const kind = offer?.kind ?? 'text';
    return { id, key, offer, type: typeOf(kind), text: firstText(kind) };
  }
  if (typeof value === 'string') return { id, key, offer, type: 'text', text: value };
  return { id, key, offer, type: typeof value === 'object' ? 'json' : typeof value, text: JSON.stringify(value) };
}

/** @param {Record<string, unknown>} table @param {Offer[]} offers */
export const toEntries = (table, offers) => Object.entries(table).map(([key, value]) => newEntry(offers.find((offer) => offer.key === key), value, key));

/** @param {Entry} entry */
export function valueOf({ key, text, type }) {
  if (type === 'text') return text;
  if (type === 'boolean') return text === 'true';
  if (type === 'number' && !/^\s*-?(0|[1-9]\d*)(\.\d+)?\s*$/.test(text)) throw new Error(`${key} must be a number.`);
  if (!isJSON(text)) throw new Error(`${key} must be JSON.`);
  return parse(text);
}

/** Skips rows that were left blank. @param {Entry[]} entries @returns {Record<string, unknown>} */
export function toTable(entries) {
  const given = entries.filter((entry) => entry.key !== '' || entry.text !== '');
  given.forEach(({ key, text }, index) => {
    if (key === '') throw new Error(`The value “${text}” needs a name.`);
    if (given.findIndex((other) => other.key === key) < index) throw new Error(`${key} is given twice.`);
  });
  return Object.fromEntries(given.map((entry) => [entry.key, valueOf(entry)]));
}

/** @param {Entry} entry @param {import('../lib/dom.js').Props} [props] */
export function valueControl(entry, props = {}) {
  const kind = entry.offer?.kind;
  if (Array.isArray(kind)) return select(entry, 'text', kind, props);
  if (entry.type === 'boolean') return select(entry, 'text', ['true', 'false'], props);
  return input(entry, 'text', props);
}

/** Says what a bare number comes to. @param {Entry} entry */
export function valueHint({ offer, text }) {
  const n = Number(text);
  if (offer?.kind === 'millis') return n >= 1000 ? `Milliseconds: ${duration(n)}` : 'Milliseconds';
  if (offer?.kind === 'bytes') return n >= 1024 ? `Bytes: ${bytes(n)}` : 'Bytes';
  return offer?.hint;
}

/** @param {HTMLElement} element */
const focusInside = (element) => focusFirst(element, 'input, select');

let justAdded = 0;

/** @param {string} title @param {string} noun @param {Entry[]} entries @param {Offer[]} [offers] */
export function entriesEditor(title, noun, entries, offers = []) {
  /** @param {string} key */
  const add = (key) => {
    entries.push(newEntry(offers.find((offer) => offer.key === key)));
    justAdded = lastID;
  };
  const unused = offers.filter((offer) => !entries.some((entry) => entry.key === offer.key));
  /** @type {import('./form.js').Choice[]} */
  const choices = [['', `Add ${noun}…`], ...unused.map(({ key, label }) => /** @type {[string, string]} */ ([key, label])), ['other', 'Another…']];
  return h('fieldset.entries', { key: title }, h('legend', title),
    entries.map((entry, index) => h('div.entry', { key: entry.id, oncreate: entry.id === justAdded && focusInside },
      entry.offer ? offeredRow(entry, entry.offer) : freeRow(entry),
      button(icon('close'), () => entries.splice(index, 1), { class: 'quiet', 'aria-label': `Remove ${entry.key || 'this row'}` }))),
    offers.length > 0 ? chooser('', choices, add, { 'aria-label': `Add ${noun}` }) : button([icon('plus'), `Add ${noun}`], () => add(''), { class: 'small' }));
}

/** @param {Entry} entry @param {Offer} offer */
const offeredRow = (entry, offer) => [
  h('div', offer.label, offer.label !== offer.key && h('small', offer.key)),
  h('div.entry-value', valueControl(entry, { 'aria-label': offer.label }), h('small', valueHint(entry))),
];

/** @param {Entry} entry */
const freeRow = (entry) => [
  input(entry, 'key', { 'aria-label': 'Key', placeholder: 'Key' }),
  valueControl(entry, { 'aria-label': 'Value', placeholder: 'Value' }),
  chooser(entry.type, [['text', 'Text'], ['number', 'Number'], ['boolean', 'Boolean'], ['json', 'JSON']], (type) => {
    entry.type = type;
    if (type === 'boolean') entry.text = 'true';
  }, { 'aria-label': 'Type' }),
];
