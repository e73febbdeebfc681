// Deleting, moving, replaying and downloading messages: a preview, then progress, then the result.

import { path, request } from '../../lib/api.js';
import { h, redraw } from '../../lib/dom.js';
import { bytes, capital, count, plural, visible } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { queryString } from '../../lib/location.js';
import { attempt, openDialog } from '../../parts/dialog.js';
import { field, input, row, select, wholeNumber } from '../../parts/form.js';
import { badge, button, card, failure, gauge, inline, loading, muted, name, notice, pairs, when } from '../../parts/layout.js';
import { nameInput } from '../../parts/suggest.js';
import { table } from '../../parts/table.js';
import { rescan } from './scan.js';

/** @import { Repair } from '../../lib/types.js' */
/** @import { Tone } from '../../parts/layout.js' */
/** @import { Source } from './browse.js' */
/** @typedef {'delete' | 'move' | 'replay' | 'download'} Action */
/** @typedef {{ ids?: string[], match?: Record<string, string>, all?: boolean, offset?: string, stream_offset?: string, reverse?: boolean }} Choice */

/** @type {Record<string, string>} */
const participles = { delete: 'deleted', move: 'moved', replay: 'replayed', download: 'downloaded' };

const purposes = {
  delete: 'They are destroyed, not dead-lettered. It cannot be undone.',
  move: 'Messages are moved one by one. None is lost if the broker stops.',
  replay: 'Each dead letter goes back to the queue where it last died, and each parked message to its own.',
  download: 'The file has one message a line, as JSON. They stay where they are.',
};

/** @type {Record<string, string>} */
const reasonsLeft = {
  in_use: 'held by a consumer, or on the way elsewhere',
  gone: 'no longer here',
  not_dead_letter: 'never dead-lettered',
  no_target: 'no queue to go to',
  refused: 'the target is full, or they would expire there at once',
};

/** @param {Source} source @param {Repair} job */
const jobURL = (source, job) => path`repairs/${source.vhost}/${job.id}`;

/** Returns a job as it stands now. @param {Source} source @param {Repair} job */
function follow(source, job) {
  if (job.state !== 'running') return job;
  /** @type {import('../../lib/live.js').Resource<Repair>} */
  const { data, error } = watch(jobURL(source, job), { every: 500 });
  if (error?.status === 404) return { ...job, state: 'failed', reason: 'The node no longer knows it, so it may have restarted. No message is lost.' };
  return data ?? job;
}

/** @param {Source} source @param {Action} action @param {Choice} choice */
export function repair(source, action, choice) {
  const form = { kind: 'queue', target: '', key: '', rate: '', limit: '' };
  /** @type {{ asked?: string, preview?: Repair, job?: Repair, error?: unknown, closed?: boolean }} */
  const state = {};
  const url = `${source.url}/${action === 'replay' ? '' : 'messages/'}${action}`;
  /** @param {'rate' | 'limit'} key */
  const number = (key) => (form[key].trim() === '' ? undefined : wholeNumber(form[key], `The ${key}`));
  const order = () => ({
    ...choice,
    limit: number('limit'),
    ...action === 'move' && { to: { [form.kind]: form.target, routing_key: (form.kind === 'exchange' && form.key) || undefined } },
  });
  const question = () => JSON.stringify([form.kind, form.target, form.key, form.limit]);
  const isPreviewed = () => state.asked === question();

  function dropPreview() {
    if (state.preview?.state === 'running') void attempt(() => request('DELETE', jobURL(source, /** @type {Repair} */ (state.preview))));
    Object.assign(state, { preview: undefined, error: undefined });
  }

  async function startPreview() {
    dropPreview();
    const asked = question();
    state.asked = asked;
    try {
      /** @type {Repair} */
      const preview = await request('POST', `${url}?wait=1`, { body: { ...order(), preview: true } });
      if (state.asked === asked) state.preview = preview;
      if (state.closed) dropPreview();
    } catch (error) {
      Object.assign(state, { error, asked: undefined });
    }
    redraw();
  }

  async function submit() {
    if (!isPreviewed()) return startPreview();
    const bounds = { rate: number('rate'), until: state.preview?.until, preview_id: state.preview?.preview_id };
    if (action === 'download') {
      // A link lets the browser write the file as it comes, whatever its size.
      const { match, ids, offset, stream_offset, reverse } = choice;
      const query = queryString({ ...match, ids: ids?.join(), offset, stream_offset, reverse, limit: number('limit'), ...bounds });
      Object.assign(document.createElement('a'), { href: `api/${url}${query}`, download: '' }).click();
      return 'The download has begun.';
    }
    try {
      state.job = await request('POST', `${url}?wait=1`, { body: { ...order(), ...bounds } });
    } catch (error) {
      state.asked = undefined; // the node may no longer know the preview
      throw error;
    }
    return undefined;
  }

  function body() {
    if (state.job) {
      state.job = follow(source, state.job);
      return report(source, state.job);
    }
    state.preview &&= follow(source, state.preview);
    return [
      h('p', describe(choice), ' in ', h('strong', name(source.name)), '. ', purposes[action]),
      action === 'move' && row(
        field('To', nameInput(form, 'target', source.vhost, form.kind)), field('Kind', select(form, 'kind', ['queue', 'exchange'])),
        form.kind === 'exchange' && field('New routing key', input(form, 'key', { placeholder: 'Each keeps its own' }))),
      row(field('At most', input(form, 'limit', { inputmode: 'numeric', placeholder: 'All of them' }), choice.reverse && 'The newest ones'),
        field('Messages a second', input(form, 'rate', { inputmode: 'numeric', placeholder: 'As fast as it goes' }))),
      state.error !== undefined && failure(state.error),
      isPreviewed() && (state.preview ? report(source, state.preview) : loading),
    ];
  }

  const previewed = () => (isPreviewed() && state.preview?.state === 'done' ? state.preview.done : undefined);
  openDialog({
    title: `${capital(action)} messages`,
    danger: action === 'delete',
    body,
    submit,
    ready: () => !state.job && (!isPreviewed() || Boolean(previewed())),
    action() {
      if (state.job) return '';
      if (!isPreviewed()) return 'Preview';
      return `${capital(action)} ${previewed() === undefined ? 'messages' : plural(previewed() ?? 0, 'message')}`;
    },
    onclose() {
      state.closed = true;
      dropPreview();
      if (state.job) rescan();
    },
  });
  if (action !== 'move') void startPreview();
}

/** @param {Choice} choice */
function describe({ ids, match, offset, stream_offset, reverse }) {
  if (ids) return `The ${plural(ids.length, 'chosen message')}`;
  return [
    match ? ['Every message with ', pairs(match)] : 'Every message',
    offset && ` but the ${reverse ? 'newest' : 'oldest'} ${count(Number(offset))}`,
    stream_offset && ` ${reverse ? 'up to' : 'from'} offset ${stream_offset}`,
  ];
}

/** @param {Source} source @param {Repair} job */
const stopButton = (source, job) => button('Stop', () => attempt(() => request('DELETE', jobURL(source, job))), { class: 'small' });

/** @param {Repair} job */
const progress = (job) => gauge(job.scanned / job.total, `${count(job.scanned)} of ${count(job.total)} looked at`);

/** Comes before the participle. @param {Repair} job */
function auxiliary(job) {
  if (job.preview) return 'will be ';
  if (job.state === 'running') return '';
  return job.done === 1 ? 'was ' : 'were ';
}

/** @param {Repair} job @returns {Tone} */
function toneOf(job) {
  if (job.state === 'failed') return 'critical';
  if (job.state === 'cancelled' || Object.values(job.left).some((n) => n > 0)) return 'warning';
  return job.preview || job.state === 'running' ? 'info' : 'ok';
}

/** @type {Record<string, Tone | undefined>} */
const stateTones = { done: 'ok', running: 'info' };

/** @param {Source} source @param {Repair} job */
function report(source, job) {
  const left = Object.entries(job.left).filter(([, n]) => n > 0);
  const running = job.state === 'running';
  const headline = `${plural(job.done, 'message')} (${bytes(job.bytes)}) ${auxiliary(job)}${participles[job.action]}${running ? ' so far' : ''}.`;
  return h('section.stack', { 'aria-label': job.preview ? 'Preview' : 'Result' },
    notice(toneOf(job), [job.state === 'cancelled' && 'Stopped. ', job.state === 'failed' && 'It failed. ', headline],
      job.reason && h('p', visible(job.reason)),
      left.map(([reason, n]) => h('p', `${count(n)} not ${participles[job.action]}: ${reasonsLeft[reason] ?? reason}.`)),
      running && [progress(job), !job.preview && h('div.actions', stopButton(source, job), muted('It goes on if you close this.'))]),
    job.targets.length > 0 && h('div.card', table([
      {
        title: 'Queue',
        cell: (target) => inline(name(target.queue), target.exists ? !target.durable && badge('lost at a restart', 'warning') : badge('does not exist', 'critical')),
      },
      { title: 'Messages', class: 'number', cell: (target) => count(target.messages) },
    ], job.targets)));
}

/** @param {Source} source */
export function repairsCard(source) {
  /** @type {import('../../lib/live.js').Resource<Repair[]>} */
  const { data = [] } = watch(path`repairs/${source.vhost}`);
  const jobs = data.filter((job) => !job.preview && job.source === source.name && job.source_type === source.kind);
  /** @param {Repair} job */
  const details = (job) => {
    let latest = job;
    const body = () => {
      latest = follow(source, latest);
      return report(source, latest);
    };
    openDialog({ title: `${capital(job.action)} messages`, body });
  };
  return jobs.length > 0 && card('Recent repairs', table([
    { title: 'Action', cell: (job) => inline(capital(job.action), badge(job.state, stateTones[job.state] ?? 'warning')) },
    { title: 'By', class: 'optional', cell: (job) => name(job.user) },
    { title: 'Progress', class: 'optional', cell: progress },
    { title: 'Done', class: 'number', cell: (job) => count(job.done) },
    { title: 'Started', class: 'number optional', cell: (job) => when(job.started_at) },
    { title: 'Actions', class: 'buttons', cell: (job) => [job.state === 'running' && stopButton(source, job), button('Details', () => details(job), { class: 'small' })] },
  ], jobs.slice(0, 20), { key: (job) => job.id }));
}
