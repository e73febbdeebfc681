// The offsets that the node keeps for a stream's named consumers.

import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { count, plural } from '../../lib/format.js';
import { confirmDanger, openDialog } from '../../parts/dialog.js';
import { field, input, select, wholeNumber } from '../../parts/form.js';
import { button, card, empty, name } from '../../parts/layout.js';
import { countCell, sideList } from '../../parts/table.js';

/** @typedef {{ name: string, offset: number, lag: number, consumers: number }} Offset */

/** @param {import('../../lib/types.js').Queue} stream @param {string} url */
export const offsetsCard = (stream, url) => card('Kept offsets', sideList({
  url: `${url}/offsets`,
  noun: 'offset',
  key: (/** @type {Offset} */ kept) => kept.name,
  whenEmpty: empty('No offset is kept', 'A named consumer gets one by setting x-stream-automatic-offset-tracking.'),
  columns: [
    { title: 'Consumer', cell: (kept) => name(kept.name) },
    { title: 'Next offset', class: 'number optional', cell: (kept) => count(kept.offset) },
    { title: 'Lag', class: 'number', cell: (kept) => countCell(kept.lag) },
    { title: 'Reading now', class: 'number optional', cell: (kept) => countCell(kept.consumers) },
    {
      title: 'Actions',
      class: 'buttons',
      cell: (kept) => [
        button('Reset', () => reset(url + path`/offsets/${kept.name}`, kept), { class: 'small' }),
        button('Forget', () => forget(url + path`/offsets/${kept.name}`, kept, stream.name), { class: 'small danger', disabled: kept.consumers > 0 }),
      ],
    },
  ],
}));

/** @param {string} url @param {Offset} kept */
function reset(url, kept) {
  const form = { to: 'first', offset: String(kept.offset), time: '' };
  const body = () => {
    if (form.to === 'time') return { timestamp: Math.floor(new Date(form.time).getTime() / 1000) };
    return { offset: form.to === 'offset' ? wholeNumber(form.offset, 'The offset') : form.to };
  };
  openDialog({
    title: 'Reset an offset',
    action: 'Reset offset',
    danger: true,
    body: () => [
      h('p', h('strong', name(kept.name)), ` is at offset ${count(kept.offset)}, ${plural(kept.lag, 'message')} behind. `,
        'Going back delivers messages again, and going forward skips them.'),
      field('Go on from', select(form, 'to', [['first', 'The first message'], ['next', 'The next new message'], ['offset', 'An offset'], ['time', 'A time']])),
      form.to === 'offset' && field('Offset', input(form, 'offset', { inputmode: 'numeric' })),
      form.to === 'time' && field('Local time', input(form, 'time', { type: 'datetime-local', step: 1, required: true })),
    ],
    submit: async () => request('PUT', url, { body: body() }).then(() => `The offset of ${kept.name} is reset.`),
  });
}

/** @param {string} url @param {Offset} kept @param {string} stream */
const forget = (url, kept, stream) => confirmDanger('Forget offset',
  () => h('p', h('strong', name(kept.name)), ' loses its place in ', name(stream), `, offset ${count(kept.offset)}. No message is removed.`),
  () => request('DELETE', url).then(() => `The offset of ${kept.name} is forgotten.`));
