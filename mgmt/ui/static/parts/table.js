// Tables, and lists that the node filters, sorts and pages.

import { h } from '../lib/dom.js';
import { count, plural, rate } from '../lib/format.js';
import { watch } from '../lib/live.js';
import { pageState, param, queryString, setParams } from '../lib/location.js';
import { spansVHosts } from '../lib/session.js';
import { icon } from './icons.js';
import { button, empty, loaded, muted, name } from './layout.js';

/** @import { Child } from '../lib/dom.js' */
/** @import { Details, Page } from '../lib/types.js' */

/**
 * @template T
 * @typedef {object} Column
 * @property {string} title
 * @property {(row: T) => Child} cell
 * @property {string} [sort] the API's field
 * @property {string} [class] "number" or "buttons", and "optional" for what a phone leaves out
 */

/** @template T @typedef {(Column<T> | false)[]} Columns */
/** @typedef {{ field: string, reverse: boolean, change: (field: string, reverse: boolean) => void }} Order */

/**
 * @template T @param {Columns<T>} columns @param {T[]} rows
 * @param {{ key?: (row: T) => string, order?: Order, whenEmpty?: Child }} [options]
 */
export function table(columns, rows, { key, order, whenEmpty } = {}) {
  if (rows.length === 0) return whenEmpty;
  const shown = columns.filter((column) => column !== false);
  return h('div.table', h('table',
    h('thead', h('tr', shown.map((column) => heading(column, order)))),
    h('tbody', rows.map((row) => h('tr', { key: key?.(row) },
      shown.map((column) => h('td', { key: column.title, class: column.class }, column.cell(row))))))));
}

/** @template T @param {Column<T>} column @param {Order} [order] */
function heading({ title, sort, class: kind }, order) {
  if (!sort || !order) return h('th', { key: title, class: kind }, kind === 'buttons' ? h('span.unseen', title) : title);
  const current = order.field === sort;
  // The largest numbers are the ones that someone is looking for.
  const onclick = () => order.change(sort, current ? !order.reverse : Boolean(kind?.includes('number')));
  const direction = order.reverse ? 'descending' : 'ascending';
  return h('th', { key: title, class: kind, 'aria-sort': current ? direction : null },
    h('button', { type: 'button', onclick }, title, current && icon(order.reverse ? 'down' : 'up')));
}

/** @param {number} [n] */
export const countCell = (n = 0) => (n === 0 ? muted('0') : count(n));

/** @param {Details} [details] */
export const rateCell = (details) => (details?.rate ? rate(details.rate) : muted('0/s'));

/** @returns {Column<{ vhost: string }> | false} */
export const vhostColumn = () => spansVHosts() && { title: 'Vhost', sort: 'vhost', cell: (row) => name(row.vhost) };

/** @param {string} label @param {string} value @param {(value: string) => void} change */
export const searchBox = (label, value, change) => h('label.search', icon('search'), h('input', {
  type: 'search', 'aria-label': label, placeholder: label, value, spellcheck: 'false', autocapitalize: 'off',
  oninput: (/** @type {{ target: HTMLInputElement }} */ event) => change(event.target.value),
}));

/** @template T @typedef {{ url: string, noun: string, columns: Columns<T>, key: (row: T) => string, whenEmpty: Child, query?: import('../lib/location.js').Query }} List */

/**
 * Is a page's main list, whose filter, order and page are in the address.
 * @template T @param {List<T> & { filterLabel?: string }} list
 */
export function mainList({ url, noun, columns, key, whenEmpty, query, filterLabel = 'Filter by name' }) {
  const filter = param('q');
  const regex = param('regex') !== '';
  const field = param('sort');
  const reverse = param('desc') !== '';
  const number = Number(param('page')) || 1;
  const size = Number(param('size')) || 50;
  /** @type {import('../lib/live.js').Resource<Page<T>>} */
  const list = watch(url + queryString({ page: number, page_size: size, name: filter, use_regex: regex, sort: field, sort_reverse: reverse, ...query }));
  /** @param {number} page */
  const turn = (page) => setParams({ page: page > 1 && page });
  if (isPastTheEnd(list, number)) turn(list.data?.page_count ?? 1);
  /** @type {Order} */
  const order = { field, reverse, change: (sort, desc) => setParams({ sort, desc, page: null }) };
  const sizes = h('select', {
    'aria-label': 'Rows on a page', value: String(size),
    onchange: (/** @type {{ target: HTMLSelectElement }} */ event) => setParams({ size: event.target.value, page: null }),
  }, [50, 100, 500].map((n) => h('option', { value: String(n) }, `${n} rows`)));
  return h('section.card', { 'aria-busy': list.stale },
    h('div.toolbar',
      searchBox(filterLabel, filter, (q) => setParams({ q, page: null })),
      button('.*', () => setParams({ regex: !regex, page: null }), { 'aria-pressed': regex, 'aria-label': 'Regular expression', title: 'Regular expression' }),
      list.data && h('span.muted.total', filter && `${count(list.data.filtered_count)} of `, plural(list.data.total_count, noun))),
    loaded(list, (data) => [
      table(columns, data.items, { key, order, whenEmpty: data.total_count > 0 ? empty(`No ${noun} matches the filter`) : whenEmpty }),
      data.filtered_count > 50 && pager(data, turn, sizes),
    ]));
}

/** Is one of several lists on a page. @template T @param {List<T>} list */
export function sideList({ url, noun, columns, key, whenEmpty, query }) {
  const state = pageState(`${noun} ${url}`, () => ({ page: 1 }));
  /** @type {import('../lib/live.js').Resource<Page<T>>} */
  const list = watch(url + queryString({ page: state.page, page_size: 25, ...query }));
  if (isPastTheEnd(list, state.page)) state.page = 1;
  return loaded(list, (data) => [table(columns, data.items, { key, whenEmpty }), data.page_count > 1 && pager(data, (page) => { state.page = page; })]);
}

/** A list can shrink under its reader. @param {import('../lib/live.js').Resource<Page<unknown>>} list @param {number} page */
const isPastTheEnd = ({ data, error, stale }, page) => !stale && page > 1 && (error?.code === 'page_out_of_range' || data?.items.length === 0);

/** @param {Page<unknown>} data @param {(page: number) => void} turn @param {Child} [extra] */
function pager({ page, page_size: size, page_count: pages, items, filtered_count: total }, turn, extra) {
  /** @param {Child} face @param {string} label @param {number} to */
  const step = (face, label, to) => button(face, () => turn(to), { class: 'small', 'aria-label': label, disabled: to < 1 || to > pages || to === page });
  const first = (page - 1) * size;
  return h('footer.pager',
    muted(`${count(first + 1)}–${count(first + items.length)} of ${count(total)}`), extra,
    h('div.actions',
      step('First', 'First page', 1), step(icon('left'), 'Previous page', page - 1),
      step(icon('right'), 'Next page', page + 1), step('Last', 'Last page', pages)));
}
