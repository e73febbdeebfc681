// Where a message would go, and why. It follows the typing, as asking publishes nothing.

import { h } from '../../lib/dom.js';
import { count, duration, visible } from '../../lib/format.js';
import { isJSON, parse } from '../../lib/json.js';
import { watch } from '../../lib/live.js';
import { pageState, param, setParams } from '../../lib/location.js';
import { entriesEditor, toEntries, toTable } from '../../parts/entries.js';
import { field, input } from '../../parts/form.js';
import { badge, card, code, failure, inline, loaded, muted, name, notice, padded, pairs } from '../../parts/layout.js';
import { destinationLink, exchangeTitle, queueLink } from '../../parts/links.js';
import { table } from '../../parts/table.js';

/** @import { Binding, Table } from '../../lib/types.js' */

/**
 * @typedef {{
 *   exchange: string, type: string, via: string, from: string | null, summary: string, binding_count: number,
 *   bindings: (Binding & { matched: boolean, near_miss: boolean, reason: string })[]
 * }} Step
 */

/**
 * @typedef {{
 *   routed: boolean, queues: string[], queue_count: number, delayed_queues: string[], possible_queues: string[], delay: number,
 *   refused: string | null, truncated: boolean, summary: string, steps: Step[]
 * }} Explanation
 */

const queuesShown = 100;

/** @param {string} vhost @param {string} url */
export function explainTab(vhost, url) {
  const entries = pageState('headers', () => toEntries(Object(isJSON(param('headers')) ? parse(param('headers')) : {}), []));
  const oninput = (/** @type {import('../../parts/form.js').Typed} */ event) => setParams({ key: event.target.value });
  const form = card({ title: 'A message', note: 'Nothing is published.' }, padded(
    field('Routing key', input({ key: param('key') }, 'key', { oninput })),
    entriesEditor('Headers', 'a header', entries)));
  /** @type {Table} */
  let headers;
  try {
    headers = toTable(entries);
  } catch (error) {
    return [form, failure(error)];
  }
  const inAddress = Object.keys(headers).length > 0 ? JSON.stringify(headers) : '';
  if (inAddress !== param('headers')) setParams({ headers: inAddress });
  /** @type {import('../../lib/live.js').Resource<Explanation>} */
  const explanation = watch(`${url}/explain`, { body: { routing_key: param('key'), headers } });
  return [form, loaded(explanation, (data) => [outcome(vhost, data), data.steps.map((step, index) => stepCard(vhost, step, index))])];
}

/** @param {string} vhost @param {Explanation} data */
function outcome(vhost, data) {
  /** @param {string} label @param {string[]} names @param {number} [total] */
  const queues = (label, names, total = names.length) => total > 0 && h('p', inline(muted(label),
    names.slice(0, queuesShown).map((queue) => h('span.pair', queueLink(vhost, queue))), total > queuesShown && muted(`and ${count(total - queuesShown)} more`)));
  return h('section.stack', { 'aria-label': 'Outcome' },
    notice(data.routed ? 'ok' : 'warning', visible(data.summary),
      queues('Reaches', data.queues, data.queue_count), queues(`After ${duration(data.delay)}`, data.delayed_queues), queues('May reach', data.possible_queues)),
    data.refused && notice('info', `Your own publish would be refused: ${visible(data.refused)}`));
}

/** @param {string} vhost @param {Step} step @param {number} index */
function stepCard(vhost, step, index) {
  const from = visible(exchangeTitle(step.from ?? ''));
  const via = { binding: `Bound from ${from}. `, alternate: `The alternate of ${from}. `, delay: 'After the delay. ' }[step.via] ?? '';
  return card({ title: `${index + 1}. ${visible(exchangeTitle(step.exchange))}`, note: [badge(step.type), ' ', via, visible(step.summary)] },
    table([
      { title: 'To', cell: (b) => inline(destinationLink(vhost, b.destination_type, b.destination), verdict(b)) },
      { title: 'Binding', class: 'optional', cell: (b) => inline(code(b.routing_key), Object.keys(b.arguments).length > 0 && pairs(b.arguments)) },
      { title: 'Why', cell: (b) => name(b.reason) },
    ], step.bindings),
    step.binding_count > step.bindings.length && h('footer.pager.muted', `${count(step.bindings.length)} of ${count(step.binding_count)} bindings, the closest first`));
}

/** @param {Step['bindings'][number]} binding */
function verdict({ matched, near_miss: nearMiss }) {
  if (matched) return badge('matches', 'ok');
  return nearMiss ? badge('near miss', 'warning') : badge('no match');
}
