// The settings that forms offer by name. The node checks them, and any other can still be typed.

import { bytes, count, duration, plain } from './format.js';

/** @typedef {'millis' | 'bytes' | 'count' | 'number' | 'text' | 'boolean' | 'json' | string[]} Kind a list is a choice */
/** @typedef {{ key: string, label: string, kind: Kind, hint?: string }} Offer */
/** @typedef {'queue' | 'stream' | 'exchange' | 'policy' | 'operator'} Use */

/** @type {[key: string, label: string, kind: Kind, uses: Use[], hint?: string][]} */
const settings = [
  ['message-ttl', 'Message TTL', 'millis', ['queue', 'policy', 'operator']],
  ['expires', 'Delete when unused for', 'millis', ['queue', 'policy', 'operator']],
  ['max-length', 'Most messages', 'count', ['queue', 'policy', 'operator']],
  ['max-length-bytes', 'Most bytes', 'bytes', ['queue', 'stream', 'policy', 'operator']],
  ['max-age', 'Keep messages for', 'text', ['stream', 'policy'], 'A number and Y, M, D, h, m or s, as in 7D'],
  ['overflow', 'When full', ['drop-head', 'reject-publish', 'reject-publish-dlx'], ['queue', 'policy', 'operator']],
  ['dead-letter-exchange', 'Dead-letter exchange', 'text', ['queue', 'policy'], 'Empty is the default exchange'],
  ['dead-letter-routing-key', 'Dead-letter routing key', 'text', ['queue', 'policy']],
  ['dead-letter-strategy', 'Dead-letter strategy', ['at-most-once', 'at-least-once'], ['queue', 'policy']],
  ['delivery-limit', 'Delivery limit', 'count', ['queue', 'policy', 'operator'], 'Negative is none'],
  ['delayed-retry-type', 'Retry after a delay', ['all', 'failed', 'returned', 'disabled'], ['queue', 'policy', 'operator']],
  ['delayed-retry-min', 'Shortest retry delay', 'millis', ['queue', 'policy', 'operator']],
  ['delayed-retry-max', 'Longest retry delay', 'millis', ['queue', 'policy', 'operator']],
  ['delayed-retry-multiplier', 'Retry multiplier', 'number', ['queue', 'policy']],
  ['message-deduplication', 'Deduplicate', 'boolean', ['queue', 'policy']],
  ['deduplication-header', 'Deduplication header', 'text', ['queue', 'exchange', 'policy']],
  ['cache-size', 'Deduplication keys kept', 'count', ['queue', 'exchange', 'policy']],
  ['cache-ttl', 'Deduplication window', 'millis', ['queue', 'exchange', 'policy']],
  ['max-priority', 'Highest priority', 'count', ['queue']],
  ['single-active-consumer', 'Single active consumer', 'boolean', ['queue']],
  ['consumer-timeout', 'Consumer timeout', 'millis', ['queue', 'stream', 'policy']],
  ['queue-mode', 'Mode', ['default', 'lazy'], ['queue', 'policy']],
];

/** @type {Offer} */
const alternate = { key: 'alternate-exchange', label: 'Alternate exchange', kind: 'text' };

/** @type {Partial<Record<Use, Offer[]>>} */
const unprefixed = {
  policy: [
    alternate,
    { key: 'delayed-message', label: 'Delay by x-delay', kind: 'boolean' },
    { key: 'federation-upstream', label: 'Federate from an upstream', kind: 'text' },
    { key: 'federation-upstream-set', label: 'Federate from a set', kind: 'text', hint: 'The set “all” has every upstream' },
  ],
  exchange: [
    alternate,
    { key: 'hash-header', label: 'Header to hash', kind: 'text' },
    { key: 'hash-property', label: 'Property to hash', kind: ['message_id', 'correlation_id', 'timestamp'] },
  ],
};

/** Keys start with "x-" unless they are a policy's. @param {Use} use @returns {Offer[]} */
export function offers(use) {
  const prefix = use === 'policy' || use === 'operator' ? '' : 'x-';
  const usual = settings.filter(([, , , uses]) => uses.includes(use)).map(([key, label, kind, , hint]) => ({ key: prefix + key, label, kind, hint }));
  return [...usual, ...unprefixed[use] ?? []];
}

/** @param {string} key with or without its "x-" @param {unknown} value */
export function settingText(key, value) {
  if (value === '') return '(empty)';
  if (typeof value !== 'number' || value < 0) return plain(value);
  const [, , kind] = settings.find(([known]) => known === key.replace(/^x-/, '')) ?? [];
  if (kind === 'millis') return duration(value);
  if (kind === 'bytes') return bytes(value);
  return kind === 'count' ? count(value) : plain(value);
}
