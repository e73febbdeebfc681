// A queue's first tab: how it is doing, and why.

import { h } from '../../lib/dom.js';
import { bytes, count, duration, visible } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { href, param, queryString, setParams } from '../../lib/location.js';
import { depthChart, messageRateChart } from '../../parts/chart.js';
import { chooser } from '../../parts/form.js';
import { badge, card, empty, facts, figures, inline, loaded, none, notice, sideBySide, toneOf, when } from '../../parts/layout.js';
import { connectionLink, nodeLink, sender } from '../../parts/links.js';
import { table } from '../../parts/table.js';
import { diagnosedConsumers } from '../clients/consumers.js';
import { exitsCard } from './exits.js';
import { offsetsCard } from './offsets.js';

/** @import { Queue, QueueDiagnosis, Replica } from '../../lib/types.js' */

/** @param {Queue} queue @param {string} url */
export function statusTab(queue, url) {
  /** @type {import('../../lib/live.js').Resource<QueueDiagnosis>} */
  const diagnosis = watch(`${url}/diagnosis${queryString({ stuck_after: param('stuck_after') })}`);
  const isStream = queue.type === 'stream';
  /** @param {string} state */
  const browse = (state) => href(['queues', queue.vhost, queue.name, 'messages'], { state });
  const drain = diagnosis.data?.time_to_drain;
  return [
    loaded(diagnosis, verdict),
    figures([
      [isStream ? 'Kept' : 'Ready', count(queue.messages_ready), browse('')],
      ['Unacked', count(queue.messages_unacknowledged), isStream ? undefined : browse('unacknowledged')],
      Boolean(queue.messages_delayed) && ['Delayed', count(queue.messages_delayed ?? 0), browse('delayed')],
      queue.messages_dlx > 0 && ['Dead, waiting', count(queue.messages_dlx), browse('dead')],
      queue.messages_parked > 0 && ['Parked', count(queue.messages_parked), browse('parked')],
      ['Size', bytes(queue.message_bytes)],
      ['Oldest message', queue.oldest_message_age === null ? none : duration(queue.oldest_message_age)],
      !isStream && ['Time to drain', drain ? duration(drain) : none],
      ['Consumers', count(queue.consumers)],
      ...deduplicationFigures(queue),
    ]),
    sideBySide(depthChart(queue), messageRateChart(queue.message_stats)),
    exitsCard(queue.messages_left ?? []),
    queue.replicas && replicasCard(queue.replicas),
    isStream && offsetsCard(queue, url),
    card({ title: 'Consumers', note: queue.consumers > 100 && 'The first 100, the stuck ones first', actions: queue.consumers > 0 && patienceChooser() }, loaded(diagnosis, ({ consumers }) =>
      diagnosedConsumers(consumers, empty(queue.consumers > 0 ? 'Its consumers belong to other users' : 'Nothing consumes from this queue'), isStream))),
    sideBySide(card('Publishers', loaded(diagnosis, (data) => publishers(queue.vhost, data))), card('Details', details(queue))),
  ];
}

/** @param {Replica} replica */
function standing(replica) {
  if (!replica.online) return badge('offline', 'critical');
  return replica.in_sync ? badge('in sync', 'ok') : badge('not in sync', 'warning');
}

/** @param {Replica[]} replicas */
const replicasCard = (replicas) => card('Replicas', table([
  { title: 'Node', cell: (replica) => inline(nodeLink(replica.node), replica.leader && badge('leader'), !replica.voter && badge('joining')) },
  { title: 'State', cell: standing },
  { title: 'Batches behind', class: 'number', cell: (replica) => count(replica.lag) },
], replicas, { key: (replica) => replica.node }));

/** How long is too long depends on the work. */
const patienceChooser = () => chooser(param('stuck_after'),
  [['1000', 'Stuck after 1 s'], ['10000', 'Stuck after 10 s'], ['', 'Stuck after 1 min'], ['600000', 'Stuck after 10 min']],
  (millis) => setParams({ stuck_after: millis }), { class: 'quiet', 'aria-label': 'Stuck after' });

/** @param {import('../../lib/types.js').Extras} of @returns {[string, string][]} */
export const deduplicationFigures = ({ deduplication }) =>
  (deduplication ? [['Duplicates dropped', count(deduplication.dropped)], ['Keys remembered', count(deduplication.keys)]] : []);

/** @param {QueueDiagnosis} diagnosis */
const verdict = ({ severity, summary, causes }) => h('section', { 'aria-label': 'Diagnosis' },
  notice(toneOf(severity), visible(summary), causes.map((cause) =>
    h('p.muted', !summary.includes(cause.summary) && `${visible(cause.summary)} `, visible(cause.advice)))));

/** @param {string} vhost @param {QueueDiagnosis} diagnosis */
const publishers = (vhost, diagnosis) => table([
  { title: 'Sender', cell: (publisher) => sender(vhost, publisher.sender) },
  { title: 'Messages', class: 'number', cell: (publisher) => count(publisher.messages) },
  { title: 'Last', class: 'number', cell: (publisher) => when(publisher.last_at) },
], diagnosis.publishers, { whenEmpty: empty('Nothing has published to it lately') });

/** @param {Queue} queue */
const details = (queue) => facts([
  queue.leader ? ['Leader', nodeLink(queue.leader)] : ['Node', nodeLink(queue.node)],
  queue.members && !queue.replicas && ['Members', queue.members.map((member) =>
    h('div', inline(nodeLink(member), queue.online?.includes(member) ? badge('online', 'ok') : badge('offline', 'critical'))))],
  queue.owner_pid_details && ['Owner', connectionLink(queue.owner_pid_details.name)],
  ['Durable', queue.durable ? 'Yes' : 'No'],
  ['Persistent messages', count(queue.messages_persistent)],
  ['In memory', bytes(queue.memory)],
]);
