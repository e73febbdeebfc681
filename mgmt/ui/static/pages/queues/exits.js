// The ways by which messages have left a queue, a stream or a delaying exchange.

import { count } from '../../lib/format.js';
import { badge, card, empty, inline, none, when } from '../../parts/layout.js';
import { table } from '../../parts/table.js';

/** @import { Exit } from '../../lib/types.js' */

/** @type {Record<string, string>} */
const reasons = {
  acknowledged: 'Acknowledged',
  sent_without_ack: 'Sent without an acknowledgement',
  purged: 'Purged',
  moved: 'Moved or replayed',
  deleted: 'Deleted',
  duplicate: 'Dropped as duplicates',
  routed: 'Routed after their delay',
  unroutable: 'Unroutable after their delay',
  damaged: 'Damaged',
  expired: 'Expired',
  maxlen: 'Over the length limit',
  delivery_limit: 'Over the delivery limit',
  rejected: 'Rejected',
};

/** @param {Exit} exit */
const way = (exit) => inline(
  reasons[exit.reason] ?? exit.reason,
  exit.dead_letter === 'taken' && badge('dead-lettered', 'info'),
  exit.dead_letter === 'dropped' && badge('no queue took them', 'warning'));

/** @param {Exit[]} exits */
export const exitsCard = (exits) => card({ title: 'Messages that left', note: 'Since the node started' }, table([
  { title: 'Way out', cell: way },
  { title: 'Messages', class: 'number', cell: (exit) => count(exit.count) },
  { title: 'Last', class: 'number', cell: (exit) => (exit.last_at ? when(exit.last_at) : none) },
], exits, { key: (exit) => `${exit.reason} ${exit.dead_letter}`, whenEmpty: empty('None has left yet') }));
