// A view asks for its data as it is drawn. What it asks for is fetched, kept
// fresh, and cancelled once a drawing no longer asks for it.

import { ApiError, request } from './api.js';
import { redraw } from './dom.js';
import { preference } from './preferences.js';

/**
 * @template T
 * @typedef {object} Resource
 * @property {T} [data] the last answer, which outlasts a lost connection
 * @property {ApiError} [error]
 * @property {boolean} stale whether the question has changed since that answer
 */

/**
 * @typedef {object} Options
 * @property {unknown} [body] makes it a POST, for a question that changes nothing
 * @property {number} [every] milliseconds between fetches; Infinity for none, unless `refresh` is called
 * @property {string} [slot] questions in one slot replace each other; by default those with one path
 */

/** @typedef {Resource<unknown> & { question: string, url: string, options: Options, used: boolean, due?: boolean, timer?: number, fetching?: AbortController }} Entry */

/** @type {Map<string, Entry>} */
const entries = new Map();

const typingPause = 200;
const retryPause = 2000;
const patience = 60_000;

/** @template T @param {string} url @param {Options} [options] @returns {Resource<T>} */
export function watch(url, options = {}) {
  const slot = options.slot ?? url.split('?')[0];
  const question = url + JSON.stringify(options.body);
  let entry = entries.get(slot);
  if (!entry) {
    entry = { question, url, options, used: true, stale: true };
    entries.set(slot, entry);
    void load(entry);
  } else if (entry.question !== question) {
    stop(entry);
    Object.assign(entry, { question, url, stale: true });
    entry.timer = setTimeout(load, typingPause, entry);
  }
  return /** @type {Resource<T>} */ (Object.assign(entry, { options, used: true }));
}

/** @param {Entry} entry */
function stop(entry) {
  clearTimeout(entry.timer);
  entry.fetching?.abort();
}

/** @param {Entry} entry */
async function load(entry) {
  stop(entry);
  entry.due = false;
  entry.fetching = new AbortController();
  const { signal } = entry.fetching;
  const { body } = entry.options;
  /** @type {{ data?: unknown, error?: ApiError }} */
  let outcome;
  try {
    const data = await request(body === undefined ? 'GET' : 'POST', entry.url, { body, signal: AbortSignal.any([signal, AbortSignal.timeout(patience)]) });
    outcome = { data, error: undefined };
  } catch (error) {
    if (!(error instanceof ApiError)) throw error;
    outcome = { data: error.unreachable && !entry.stale ? entry.data : undefined, error };
  }
  if (signal.aborted) return;
  Object.assign(entry, outcome, { stale: false });
  redraw();
  const pause = entry.error?.unreachable ? retryPause : entry.options.every ?? Number(preference('refresh')) * 1000;
  if (pause > 0 && pause < Infinity && !document.hidden) entry.timer = setTimeout(load, untilBeat(pause), entry);
}

/** Fetches keep to one beat, so that the figures on a page are of one moment. @param {number} period */
function untilBeat(period) {
  const wait = period - (Date.now() % period);
  return wait < period / 4 ? wait + period : wait;
}

/** Runs a view, and drops whatever it did not ask for. @template T @param {() => T} view */
export function tracking(view) {
  for (const entry of entries.values()) entry.used = false;
  const drawing = view();
  for (const [slot, entry] of entries) {
    if (!entry.used) {
      stop(entry);
      entries.delete(slot);
    } else if (entry.due) {
      void load(entry);
    }
  }
  return drawing;
}

/** Fetches again whatever the next drawing still asks for, as after a change. */
export function refresh() {
  for (const entry of entries.values()) entry.due = true;
  redraw();
}

export const isDisconnected = () => [...entries.values()].some((entry) => entry.error?.unreachable);

document.addEventListener('visibilitychange', () => {
  if (document.hidden || preference('refresh') === '0') return;
  for (const entry of entries.values()) {
    if (entry.options.every !== Infinity || entry.error?.unreachable) void load(entry);
  }
});
