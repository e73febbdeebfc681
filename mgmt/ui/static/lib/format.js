// Numbers, times and names as people read them.

const whole = new Intl.NumberFormat('en', { maximumFractionDigits: 0 });
const tenths = new Intl.NumberFormat('en', { maximumFractionDigits: 1 });
const short = new Intl.NumberFormat('en', { notation: 'compact', maximumSignificantDigits: 3 });

/** @param {number} n */
export const count = (n) => whole.format(n);

/** @param {number} n */
export const compact = (n) => short.format(n);

/** @param {number} n */
export function rate(n) {
  const precision = Math.abs(n) < 100 ? tenths : whole;
  return `${precision.format(n)}/s`;
}

/** @param {number} n @param {string} one @param {string} [many] */
export const plural = (n, one, many = `${one}s`) => `${count(n)} ${n === 1 ? one : many}`;

/** @param {number} n */
export function bytes(n) {
  const units = ['B', 'KiB', 'MiB', 'GiB', 'TiB', 'PiB', 'EiB'];
  const power = Math.min(Math.floor(Math.log2(Math.max(n, 1)) / 10), units.length - 1);
  return `${tenths.format(n / 1024 ** power)} ${units[power]}`;
}

/** @type {[string, number][]} */
const timeUnits = [['d', 86_400_000], ['h', 3_600_000], ['min', 60_000], ['s', 1000]];

/** Gives the two largest units, as in "3 min 20 s". @param {number} millis */
export function duration(millis) {
  const first = timeUnits.findIndex(([, size]) => millis >= size);
  if (first < 0) return `${count(Math.max(millis, 0))} ms`;
  const [unit, size] = timeUnits[first];
  const [smaller, smallerSize] = timeUnits[first + 1] ?? ['', Infinity];
  const rest = Math.floor((millis % size) / smallerSize);
  return `${count(Math.floor(millis / size))} ${unit}${rest > 0 ? ` ${rest} ${smaller}` : ''}`;
}

/** @param {number} epochMillis */
export function relative(epochMillis) {
  const past = Date.now() - epochMillis;
  if (Math.abs(past) < 1000) return 'now';
  return past > 0 ? `${duration(past)} ago` : `in ${duration(-past)}`;
}

/** @param {number} n */
const twoDigits = (n) => String(n).padStart(2, '0');

/** @param {number} epochMillis */
export function clock(epochMillis) {
  const at = new Date(epochMillis);
  return [at.getHours(), at.getMinutes(), at.getSeconds()].map(twoDigits).join(':');
}

/** Gives local time. A client may have sent a number that is no date. @param {number} epochMillis */
export function dateTime(epochMillis) {
  const at = new Date(epochMillis);
  if (Number.isNaN(at.getTime())) return String(epochMillis);
  return `${at.getFullYear()}-${twoDigits(at.getMonth() + 1)}-${twoDigits(at.getDate())} ${clock(epochMillis)}`;
}

/** Spells out the characters that would be unseen, or would reverse the text around them. @param {string} text */
export const visible = (text) =>
  text.replace(/[\p{Cc}\u200b\u200e\u200f\u202a-\u202e\u2066-\u2069\ufeff]/gu, (c) => `\\u${c.charCodeAt(0).toString(16).padStart(4, '0')}`);

/** Gives a field's value: text as it is, and the rest as JSON. @param {unknown} value */
export const plain = (value) => visible(typeof value === 'string' ? value : JSON.stringify(value) ?? '');

/** @param {string} text */
export const capital = (text) => text.charAt(0).toUpperCase() + text.slice(1);
