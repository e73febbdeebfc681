import { watch } from '../lib/live.js';

/**
 * Keeps a dialog's counts live, so that what is confirmed is what is there.
 * @template T @param {T} opened @param {string} url @returns {T}
 */
export const latest = (opened, url) => /** @type {T | undefined} */ (watch(url, { slot: 'about to destroy', every: 1000 }).data) ?? opened;
