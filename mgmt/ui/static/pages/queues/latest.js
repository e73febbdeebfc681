import { watch } from '../../lib/live.js';

/** @import { Queue } from '../../lib/types.js' */

/** Keeps a dialog's counts live, so that what is confirmed is what is there. @param {Queue} opened @param {string} url @returns {Queue} */
export const latest = (opened, url) => /** @type {Queue | undefined} */ (watch(url, { slot: 'about to destroy', every: 1000 }).data) ?? opened;
