import { h } from '../lib/dom.js';

// Strokes on a grid of 16 by 16.
const strokes = {
  overview: 'M1.5 8.5h3l2-5.5 3 10 2-4.5h3',
  queue: 'M2 4h12v8H2zM6 4v8M10 4v8',
  exchange: 'M1.5 8h4M5.5 8c3 0 2-4.5 5-4.5h4M5.5 8h9M5.5 8c3 0 2 4.5 5 4.5h4',
  connection: 'M5.5 1.5v3M10.5 1.5v3M3.5 4.5h9v2.5a4.5 4.5 0 0 1-9 0zM8 11.5v3',
  channel: 'M2 5h12l-2.5-2.5M14 11H2l2.5 2.5',
  consumer: 'M8 2v7.5M5 6.5l3 3 3-3M2.5 10v3.5h11V10',
  shovel: 'M2 2.5v11M14 2.5v11M4.5 8h7M9 5.5L11.5 8 9 10.5',
  federation: 'M8 14.5a6.5 6.5 0 1 0 0-13 6.5 6.5 0 0 0 0 13zM1.5 8h13M8 1.5c-3.5 3.5-3.5 9.5 0 13M8 1.5c3.5 3.5 3.5 9.5 0 13',
  node: 'M2 2.5h12v4.5H2zM2 9h12v4.5H2zM4.5 4.75h.01M4.5 11.25h.01',
  policy: 'M2 4.5h6M11 4.5h3M2 11.5h3M8 11.5h6M9.5 2.5v4M6.5 9.5v4',
  user: 'M8 8a2.75 2.75 0 1 0 0-5.5A2.75 2.75 0 0 0 8 8zM2.5 14c.5-2.5 2.5-3.75 5.5-3.75s5 1.25 5.5 3.75',
  vhost: 'M8 1.5l6 3.25v6.5L8 14.5l-6-3.25v-6.5zM2 4.75L8 8l6-3.25M8 8v6.5',
  limit: 'M3 12.5a6.25 6.25 0 1 1 10 0zM8 9.5l2.5-3.5',
  file: 'M3.5 1.5h6l3 3v10h-9zM6 8h4M6 11h4',
  ok: 'M8 14.5a6.5 6.5 0 1 0 0-13 6.5 6.5 0 0 0 0 13zM5.25 8.25l2 2 3.5-4',
  info: 'M8 14.5a6.5 6.5 0 1 0 0-13 6.5 6.5 0 0 0 0 13zM8 7.5V11M8 5h.01',
  warning: 'M8 2l6.5 11.5h-13zM8 6.5v3M8 11.5h.01',
  critical: 'M5.25 1.5h5.5l3.75 3.75v5.5l-3.75 3.75h-5.5L1.5 10.75v-5.5zM8 4.75V8.5M8 11h.01',
  close: 'M4 4l8 8M12 4l-8 8',
  menu: 'M2 4h12M2 8h12M2 12h12',
  plus: 'M8 3v10M3 8h10',
  search: 'M7 11.5a4.5 4.5 0 1 0 0-9 4.5 4.5 0 0 0 0 9zM10.5 10.5L14 14',
  up: 'M4.5 9.5L8 6l3.5 3.5',
  down: 'M4.5 6.5L8 10l3.5-3.5',
  left: 'M9.5 4.5L6 8l3.5 3.5',
  right: 'M6.5 4.5L10 8l-3.5 3.5',
};

/** @typedef {keyof typeof strokes} IconName */

/** @param {IconName} name */
export const icon = (name) => h('svg.icon', { viewBox: '0 0 16 16', 'aria-hidden': true }, h('path', { d: strokes[name] }));
