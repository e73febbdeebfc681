// What an act would destroy or dead-letter, as the node foresees it.

import { h } from '../lib/dom.js';
import { count, visible } from '../lib/format.js';
import { failure, loading, name, notice } from './layout.js';
import { table } from './table.js';

/** @import { Losses } from '../lib/types.js' */
/** @typedef {import('../lib/live.js').Resource<{ loss: Losses }>} LossPreview */

/** @param {Losses} loss */
const toneOf = (loss) => (loss.destroyed > 0 || loss.expiring_queues > 0 ? 'critical' : 'warning');

/** For an act that may reach many queues. @param {Losses} loss */
export const losses = (loss) => loss.total > 0 && [
  notice(toneOf(loss), visible(loss.summary)),
  h('div.card', table([
    { title: 'Queue', cell: (queue) => name(queue.name) },
    { title: 'What it loses', cell: (queue) => visible(queue.summary) },
  ], loss.queues), loss.total > loss.queues.length && h('footer.pager.muted', `The first ${count(loss.queues.length)} of ${count(loss.total)}`)),
];

/** For an act on one queue. @param {LossPreview} preview */
export function lossNotice({ data, error, stale }) {
  if (error && !stale) return failure(error);
  if (!data || stale) return loading;
  return notice(data.loss.total > 0 ? toneOf(data.loss) : 'info', visible(data.loss.summary));
}

/** An act waits until its own preview is on show. @param {LossPreview | undefined} preview */
export const isShown = (preview) => preview?.data !== undefined && !preview.stale;

/** @param {LossPreview | undefined} preview */
export const removesAny = (preview) => Boolean(preview?.data?.loss.total);
