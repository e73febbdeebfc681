// Getting is a real delivery, unlike browsing.

import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { href } from '../../lib/location.js';
import { openDialog } from '../../parts/dialog.js';
import { field, input, radios, wholeNumber } from '../../parts/form.js';
import { empty, notice } from '../../parts/layout.js';
import { messageView } from './content.js';
import { rescan } from './scan.js';

const mostMessages = 100;
const mostBytes = 64 << 10;

/** @param {import('../../lib/types.js').Queue} queue */
export function getMessages({ vhost, name, settings }) {
  const form = { mode: 'ack_requeue_true', count: '1' };
  /** @type {import('../../lib/types.js').Content[] | undefined} */
  let got;
  const removes = () => form.mode !== 'ack_requeue_true';
  openDialog({
    title: 'Get messages',
    wide: true,
    danger: removes,
    action: () => (removes() ? 'Get and remove' : 'Get'),
    body: () => [
      notice('info', ['This takes messages from the head, as a consumer does. To look without touching, ', h('a', { href: href(['queues', vhost, name, 'messages']) }, 'browse'), '.']),
      field('How many', input(form, 'count', { type: 'number', min: 1, max: mostMessages, required: true })),
      radios(form, 'mode', [
        ['ack_requeue_true', 'Put them back', 'They are marked redelivered. It does not count towards a delivery limit.'],
        ['reject_requeue_false', 'Reject them', settings['dead-letter-exchange'] ? 'They are dead-lettered.' : 'They are destroyed, as there is no dead-letter exchange.'],
        ['ack_requeue_false', 'Acknowledge them', 'They are destroyed. You see the first 64 KiB of each.'],
      ]),
      got?.length === 0 && empty('The queue has no ready message'),
      got?.map((message) => h('div.card', messageView(vhost, message, [['Redelivered', message.redelivered ? 'Yes' : 'No']]))),
    ],
    onclose: () => got && rescan(),
    async submit() {
      /** @type {NonNullable<typeof got>} */
      const messages = await request('POST', path`queues/${vhost}/${name}/get`, {
        body: { ackmode: form.mode, count: wholeNumber(form.count, 'The count'), encoding: 'auto', truncate: mostBytes },
      });
      got = messages.map((message) => ({ ...message, payload_truncated: message.payload_bytes > mostBytes }));
    },
  });
}
