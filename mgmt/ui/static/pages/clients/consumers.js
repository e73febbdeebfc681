import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { count, dateTime, duration, plural, visible } from '../../lib/format.js';
import { refresh, watch } from '../../lib/live.js';
import { go, here, href } from '../../lib/location.js';
import { inChosenVHost, may, session, spansVHosts } from '../../lib/session.js';
import { attempt, openDialog } from '../../parts/dialog.js';
import { radios } from '../../parts/form.js';
import { badge, button, card, empty, facts, figures, inline, loaded, muted, name, none, notice, page, pairs, sideBySide, when } from '../../parts/layout.js';
import { channelLink, connectionLink, consumerLink, queueLink, userLink } from '../../parts/links.js';
import { isShown, lossNotice } from '../../parts/loss.js';
import { countCell, mainList, table } from '../../parts/table.js';
import { whoseAreShown } from './scope.js';

/** @import { Consumer, ConsumerDiagnosis } from '../../lib/types.js' */

/** @param {number} prefetch */
const prefetchText = (prefetch) => (prefetch > 0 ? count(prefetch) : muted('no limit'));

/** @param {boolean} withOwner @returns {import('../../parts/table.js').Columns<Consumer>} */
export const consumerColumns = (withOwner) => [
  {
    title: 'Consumer',
    sort: 'consumer_tag',
    cell: (c) => inline(consumerLink(c.channel_details.name, c.consumer_tag),
      c.activity_status !== 'up' && badge(c.activity_status.replace('_', ' ')), c.exclusive && badge('exclusive'), !c.ack_required && badge('no acks')),
  },
  { title: 'Queue', sort: 'queue.name', cell: (c) => queueLink(c.queue.vhost, c.queue.name) },
  withOwner && spansVHosts() && { title: 'Vhost', sort: 'queue.vhost', class: 'optional', cell: (c) => name(c.queue.vhost) },
  withOwner && { title: 'Channel', sort: 'channel_details.name', class: 'optional', cell: (c) => inline(channelLink(c.channel_details.name), muted(name(c.channel_details.user))) },
  { title: 'Arguments', class: 'extra', cell: (c) => pairs(c.arguments) },
  { title: 'Unacked', sort: 'messages_unacknowledged', class: 'number', cell: (c) => countCell(c.messages_unacknowledged) },
  { title: 'Prefetch', sort: 'prefetch_count', class: 'number optional', cell: (c) => prefetchText(c.prefetch_count) },
];

export const consumersPage = () => page({ title: 'Consumers', about: whoseAreShown() }, mainList({
  url: inChosenVHost('consumers'),
  noun: 'consumer',
  filterLabel: 'Filter by queue',
  key: (/** @type {Consumer} */ c) => `${c.channel_details.name} ${c.consumer_tag}`,
  whenEmpty: empty('Nothing is consuming'),
  columns: consumerColumns(true),
}));

/** @type {Record<string, import('../../parts/layout.js').Tone | undefined>} */
const tones = { working: 'ok', at_prefetch: 'info', not_reading: 'warning', paused: 'warning', stuck: 'critical' };

/** @param {ConsumerDiagnosis} c */
const stateBadge = (c) => badge(c.state.replace('_', ' '), tones[c.state], c.summary);

/** @param {ConsumerDiagnosis} c */
const heldFor = (c) => (c.oldest_unacknowledged_age === null ? none : duration(c.oldest_unacknowledged_age));

/** @param {ConsumerDiagnosis} c */
const lastAck = (c) => (c.last_ack_at === null ? muted('never') : when(c.last_ack_at));

/** @param {ConsumerDiagnosis} c @param {string} size */
function takeBackButton(c, size) {
  if (c.channel === '' || (!may('administrator') && c.user !== session.user?.name)) return null;
  if (c.state === 'paused') return button('Resume', () => attempt(() => requestTakeBack(c, 'continue').then(refresh)), { class: size });
  return button('Take back', () => takeBack(c), { class: size, disabled: c.messages_unacknowledged === 0 });
}

/** @param {ConsumerDiagnosis[]} consumers @param {import('../../lib/dom.js').Child} whenEmpty @param {boolean} isStream */
export const diagnosedConsumers = (consumers, whenEmpty, isStream) => table([
  { title: 'Consumer', cell: (c) => inline(c.channel ? consumerLink(c.channel, c.consumer_tag) : name(c.consumer_tag), stateBadge(c)) },
  { title: 'Client', class: 'optional', cell: (c) => (c.connection ? inline(connectionLink(c.connection, c.client_name), muted(name(c.user))) : muted('Another user’s')) },
  { title: 'Holds', class: 'number', cell: (c) => [countCell(c.messages_unacknowledged), c.prefetch_count > 0 && muted(` of ${count(c.prefetch_count)}`)] },
  { title: 'Held for', class: 'number optional', cell: heldFor },
  { title: 'Last ack', class: 'number optional', cell: lastAck },
  !isStream && { title: 'Actions', class: 'buttons', cell: (c) => takeBackButton(c, 'small') },
], consumers, { key: (c) => `${c.channel} ${c.consumer_tag}`, whenEmpty });

/** @param {string} channel @param {string} tag */
export function consumerPage(channel, tag) {
  /** @type {import('../../lib/live.js').Resource<ConsumerDiagnosis>} */
  const resource = watch(path`channels/${channel}/consumers/${tag}`);
  const { data } = resource;
  return page({ title: tag, parent: ['Consumers', href(['consumers'])], about: data && stateBadge(data), actions: data && takeBackButton(data, '') },
    loaded(resource, (c) => [
      notice(tones[c.state] ?? 'info', visible(c.summary)),
      figures([
        ['Holds', count(c.messages_unacknowledged)], ['Prefetch', prefetchText(c.prefetch_count)], ['Held for', heldFor(c)], ['Last ack', lastAck(c)],
        ['Times out in', c.times_out_in === null ? none : duration(c.times_out_in)],
      ]),
      sideBySide(
        card('Details', facts([
          ['Queue', queueLink(c.vhost, c.queue)], ['Connection', connectionLink(c.connection, c.client_name)], ['Channel', channelLink(c.channel)], ['User', userLink(c.user)],
        ])),
        card({
          title: 'What it holds',
          note: c.messages_unacknowledged > 100 && 'The oldest 100',
          actions: h('a.button.small', { href: href(['queues', c.vhost, c.queue, 'messages'], { state: 'unacknowledged' }) }, 'Browse unacked'),
        }, table([
          { title: 'Delivery tag', cell: (delivery) => delivery.delivery_tag },
          { title: 'Delivered', class: 'optional', cell: (delivery) => dateTime(delivery.delivered_at) },
          { title: 'Since', class: 'number', cell: (delivery) => when(delivery.delivered_at) },
        ], c.deliveries ?? [], { whenEmpty: empty('It holds nothing') }))),
    ], 'This consumer has gone'));
}

/** @param {ConsumerDiagnosis} c @param {string} then @returns {Promise<{ messages: number }>} */
const requestTakeBack = (c, then) => request('POST', path`channels/${c.channel}/consumers/${c.consumer_tag}/take-back`, { body: { then } });

/** @param {ConsumerDiagnosis} c */
function takeBack(c) {
  const form = { then: 'pause' };
  /** @returns {import('../../parts/loss.js').LossPreview} */
  const preview = () => watch(path`channels/${c.channel}/consumers/${c.consumer_tag}/take-back/preview`, { body: {} });
  openDialog({
    title: 'Take back messages?',
    action: 'Take back messages',
    danger: true,
    // A member of the first release has no such preview, and its consumers must stay within reach.
    ready: () => isShown(preview()) || preview().error?.status === 405,
    body: () => [
      h('p', 'What ', h('strong', name(c.consumer_tag)), ` holds (${plural(c.messages_unacknowledged, 'message')}) goes back to `, h('strong', name(c.queue)),
        '. The client may still be working on it, so a message can be processed twice.'),
      lossNotice(preview()),
      radios(form, 'then', [
        ['pause', 'Pause the consumer', 'It gets nothing more until it shows that it is alive.'],
        ['continue', 'Let it go on', 'It may get the same messages again.'],
        ['cancel', 'Cancel it', 'Its client is told, and a standby can take over.'],
      ]),
    ],
    async submit() {
      const { messages } = await requestTakeBack(c, form.then);
      if (form.then === 'cancel' && here().segments[0] === 'consumers') go(href(['queues', c.vhost, c.queue]));
      return `${plural(messages, 'message')} went back to ${c.queue}.`;
    },
  });
}
