// Line charts of the samples that the node keeps.

import { h } from '../lib/dom.js';
import { bytes, clock, compact, count, rate } from '../lib/format.js';
import { pageState } from '../lib/location.js';
import { prefer, preference } from '../lib/preferences.js';
import { chooser } from './form.js';
import { card } from './layout.js';

/** @import { Details, Lengths, Meters } from '../lib/types.js' */
/** @typedef {{ label: string, now: number, points: { at: number, value: number }[] }} Series the oldest point is first */

/** A node and a vhost remember an hour, and the rest ten minutes. @param {boolean} long */
const rangeSeconds = (long) => Math.min(Number(preference('range')) || 600, long ? 3600 : 600);

/** Is the query that asks for samples. */
export function history(long = false) {
  const age = rangeSeconds(long);
  const step = Math.max(age / 120, 5);
  return Object.fromEntries(['lengths', 'msg_rates', 'data_rates'].flatMap((kind) => [[`${kind}_age`, age], [`${kind}_incr`, step]]));
}

/** @param {boolean} long */
function rangeChooser(long) {
  /** @type {[string, string][]} */
  const ranges = [['60', 'Last minute'], ['600', 'Last 10 minutes'], ['3600', 'Last hour']];
  return chooser(String(rangeSeconds(long)), ranges.slice(0, long ? 3 : 2), (range) => prefer('range', range), { class: 'quiet', 'aria-label': 'Range' });
}

/** @param {string} label @param {number} now @param {Details} [details] @returns {Series} */
const level = (label, now, details) => ({ label, now, points: (details?.samples ?? []).map((s) => ({ at: s.timestamp, value: s.sample })).reverse() });

/** Turns running totals into rates. @param {string} label @param {Details} [details] @returns {Series} */
function flow(label, details) {
  const { points } = level(label, 0, details);
  const rates = points.slice(1).map(({ at, value }, i) => {
    const before = points[i];
    const seconds = (at - before.at) / 1000 || 1;
    return { at, value: Math.max(value - before.value, 0) / seconds };
  });
  return { label, now: details?.rate ?? 0, points: rates };
}

/** @param {Lengths} of */
export const depthChart = (of, long = false) => chart('Queued messages', long, count, compact, [
  level('Ready', of.messages_ready, of.messages_ready_details),
  level('Unacked', of.messages_unacknowledged, of.messages_unacknowledged_details),
]);

/** @param {string} title @param {Meters} meters @param {Record<string, string>} labels by field */
export const rateChart = (title, meters, labels, long = false) =>
  chart(title, long, rate, compact, Object.entries(labels).map(([field, label]) => flow(label, meters[`${field}_details`])));

/** @param {Meters} meters */
export const messageRateChart = (meters, long = false) =>
  rateChart('Message rates', meters, { publish: 'Published', deliver_get: 'Delivered', ack: 'Acked', redeliver: 'Redelivered' }, long);

/** @param {Meters} meters */
export const dataRateChart = (meters, long = false) => chart('Data rates', long, (n) => `${bytes(n)}/s`, bytes,
  [flow('From clients', meters.recv_oct_details), flow('To clients', meters.send_oct_details)], 1024);

/** Is a round number at or above the highest, whose half is whole. @param {number} highest @param {number} thousand */
function ceiling(highest, thousand) {
  const unit = thousand ** Math.floor(Math.log(Math.max(highest, 1)) / Math.log(thousand));
  return unit * ([2, 4, 6, 10, 20, 30, 40, 60, 80, 100, 200, 300, 400, 600, 800].find((n) => n * unit >= highest) ?? thousand);
}

/**
 * `exact` formats the legend, and `brief` the axis.
 * @param {string} title @param {boolean} long @param {(n: number) => string} exact @param {(n: number) => string} brief @param {Series[]} series
 */
function chart(title, long, exact, brief, series, thousand = 1000) {
  const pointer = pageState(`chart ${title}`, () => ({ x: NaN }));
  const times = series[0].points.map((point) => point.at);
  const to = times.at(-1) ?? Date.now();
  const from = Math.min(times[0] ?? to, to - 1);
  const top = ceiling(Math.max(...series.flatMap(({ points }) => points.map((point) => point.value))), thousand);
  /** @param {number} at */
  const x = (at) => (100 * (at - from)) / (to - from);
  const pointed = Math.round(pointer.x * (times.length - 1));
  const pointing = times[pointed] !== undefined;
  /** @param {PointerEvent & { currentTarget: Element }} event */
  const onpointermove = (event) => {
    const box = event.currentTarget.getBoundingClientRect();
    pointer.x = (event.clientX - box.left) / box.width;
  };
  const lines = series.map(({ points }, index) => {
    const line = points.map(({ at, value }) => `${x(at).toFixed(2)},${(100 - (100 * value) / top).toFixed(2)}`).join(' ');
    return h('g', { class: `series-${index}` }, index === 0 && h('polygon', { points: `0,100 ${line} 100,100` }), h('polyline', { points: line }));
  });
  return card({ title, note: pointing && `at ${clock(times[pointed])}`, actions: rangeChooser(long) }, h('div.chart',
    h('div.legend', series.map(({ label, now, points }, index) =>
      h('span', { class: `series-${index}` }, h('i'), label, h('strong', exact(pointing ? points[pointed]?.value ?? 0 : now))))),
    h('div.y-axis', { 'aria-hidden': true }, [top, top / 2, 0].map((n) => h('span', brief(n)))),
    h('svg', { viewBox: '0 0 100 100', preserveAspectRatio: 'none', role: 'img', 'aria-label': title, onpointermove, onpointerleave: () => { pointer.x = NaN; } },
      h('path.grid', { d: 'M0 0h100M0 50h100M0 100h100' }), lines.reverse(), pointing && h('path.cursor', { d: `M${x(times[pointed])} 0v100` })),
    h('div.x-axis', { 'aria-hidden': true }, [from, (from + to) / 2, to].map((at) => h('span', clock(at))))));
}
