// The address after "#" says which view is shown, and how it is filtered and sorted.

import { redraw } from './dom.js';

/** @typedef {Record<string, string | number | boolean | null | undefined>} Query */

/** Leaves out what is empty or false. @param {Query} query */
export function queryString(query) {
  const given = Object.entries(query).filter(([, value]) => value || value === 0);
  return given.length > 0 ? `?${new URLSearchParams(given.map(([name, value]) => [name, String(value)]))}` : '';
}

/** @param {string[]} segments @param {Query} [query] */
export const href = (segments, query = {}) => `#/${segments.map(encodeURIComponent).join('/')}${queryString(query)}`;

/** @param {string} segment */
function decode(segment) {
  try {
    return decodeURIComponent(segment);
  } catch {
    return segment;
  }
}

export function here() {
  const [path, ...query] = location.hash.replace(/^#\/?/, '').split('?');
  return { path, segments: path.split('/').map(decode), query: new URLSearchParams(query.join('?')) };
}

/** @param {string} name */
export const param = (name) => here().query.get(name) ?? '';

/** Changes the query, and adds no step to the history. @param {Query} changes */
export function setParams(changes) {
  const { path, query } = here();
  history.replaceState(null, '', `#/${path}${queryString({ ...Object.fromEntries(query), ...changes })}`);
  redraw();
}

/** @param {string} target */
export function go(target) {
  location.hash = target;
}

let statePath = '';
/** @type {Map<string, unknown>} */
const states = new Map();

/**
 * Returns what a view keeps between redraws, until the user leaves the page.
 * @template T @param {string} name @param {() => T} initial @returns {T}
 */
export function pageState(name, initial) {
  if (statePath !== here().path) forgetPageState();
  if (!states.has(name)) states.set(name, initial());
  return /** @type {T} */ (states.get(name));
}

export function forgetPageState() {
  statePath = here().path;
  states.clear();
}
