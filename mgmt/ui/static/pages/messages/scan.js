// Fills one page of messages. The node works for a moment at a time, so a search is a chain of requests, and to stop is to ask no more.

import { redraw } from '../../lib/dom.js';
import { watch } from '../../lib/live.js';
import { pageState, queryString } from '../../lib/location.js';

/** @import { Message } from '../../lib/types.js' */
/** @typedef {{ items: Message[], next: string | null, previous: string | null, scanned: number, message_count: number }} Answer */

/**
 * @typedef {object} Scan a page stays as it was read, so that nothing moves under the user's choice
 * @property {string} question
 * @property {Message[]} items
 * @property {Set<string>} chosen
 * @property {string | null} next
 * @property {string | null} previous
 * @property {number} scanned
 * @property {number} total
 * @property {number} answers
 * @property {boolean} running
 * @property {import('../../lib/api.js').ApiError} [error]
 */

export const pageSize = 50;

/** Gives each request a slot of its own, so that no answer is taken twice. */
let requests = 0;

const current = () => pageState('scan', () => /** @type {{ scan?: Scan }} */ ({}));

export function rescan() {
  delete current().scan;
  requests++;
  redraw();
}

/** @param {string} url @param {import('../../lib/location.js').Query} query */
export function scan(url, query) {
  const question = url + queryString(query);
  const state = current();
  if (state.scan?.question !== question) {
    state.scan = { question, items: [], chosen: new Set(), next: null, previous: null, scanned: 0, total: 0, answers: 0, running: true };
    requests++;
  }
  const page = state.scan;
  if (!page.running) return page;
  const from = page.answers > 0 && { cursor: page.next, offset: null, stream_offset: null };
  /** @type {import('../../lib/live.js').Resource<Answer>} */
  const { data, error } = watch(url + queryString({ ...query, ...from, count: pageSize - page.items.length }), { slot: `scan ${requests}`, every: Infinity });
  page.error = error;
  if (data) {
    page.items.push(...data.items);
    if (page.answers === 0) page.previous = data.previous;
    page.answers++;
    page.next = data.next;
    page.scanned += data.scanned;
    page.total = data.message_count;
    page.running = data.next !== null && page.items.length < pageSize;
    requests++;
    redraw();
  }
  return page;
}
