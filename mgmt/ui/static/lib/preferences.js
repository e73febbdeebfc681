// What this browser remembers. If it refuses to store anything, a choice lasts until the page is loaded again.

const chosen = { theme: 'auto', refresh: '5', range: '600', vhost: '' };

/** @typedef {keyof typeof chosen} Preference */

try {
  for (const name of /** @type {Preference[]} */ (Object.keys(chosen))) {
    chosen[name] = localStorage.getItem(`leveret.${name}`) ?? chosen[name];
  }
} catch { /* the defaults hold */ }

/** @param {Preference} name */
export const preference = (name) => chosen[name];

/** @param {Preference} name @param {string} value */
export function prefer(name, value) {
  chosen[name] = value;
  try {
    localStorage.setItem(`leveret.${name}`, value);
  } catch { /* it is kept in memory */ }
}
