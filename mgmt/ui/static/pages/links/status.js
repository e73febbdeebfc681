// What shovels and federation links have in common: their state, and the buttons that change it.

import { path, request } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { count, plural, rate } from '../../lib/format.js';
import { refresh, watch } from '../../lib/live.js';
import { may } from '../../lib/session.js';
import { attempt, openDialog, tell } from '../../parts/dialog.js';
import { checkbox } from '../../parts/form.js';
import { badge, button, loaded, muted, name, none, notice, when } from '../../parts/layout.js';
import { nodeLink } from '../../parts/links.js';
import { countCell } from '../../parts/table.js';

/** @import { Child } from '../../lib/dom.js' */
/** @import { LinkStatus, Parameter } from '../../lib/types.js' */

/** @type {Record<LinkStatus['state'], import('../../parts/layout.js').Tone | ''>} */
const tones = { starting: 'info', running: 'ok', blocked: 'warning', terminated: 'critical', paused: '', deleting: 'warning' };

/** The last error stays after a link has recovered, and is then dimmed. @param {LinkStatus} link */
const state = (link) => [
  badge(link.state === 'terminated' ? 'down' : link.state, tones[link.state]),
  link.error && h('small.link-error', { class: link.state !== 'running' && link.state !== 'paused' && 'current' },
    when(Date.parse(link.error_at ?? '')), ': ', name(link.error)),
];

/** @template T @param {(row: T) => LinkStatus | undefined} statusOf @returns {import('../../parts/table.js').Columns<T>} */
export function statusColumns(statusOf) {
  /** @param {(link: LinkStatus) => Child} show @returns {(row: T) => Child} */
  const of = (show) => (row) => {
    const link = statusOf(row);
    return link ? show(link) : none;
  };
  return [
    { title: 'State', cell: of(state) },
    { title: 'Node', class: 'extra', cell: of((link) => (link.node ? nodeLink(link.node) : none)) },
    {
      title: 'Rate',
      class: 'number optional',
      cell: of((link) => h('span', { title: `${count(link.forwarded)} forwarded` }, link.rate > 0 ? rate(link.rate) : muted('0/s'))),
    },
    // Only a link that is connected knows it.
    { title: 'Lag', class: 'number optional', cell: of((link) => (link.state === 'running' || link.state === 'blocked' ? countCell(link.lag) : none)) },
  ];
}

/** @param {Pick<Parameter, 'component' | 'vhost' | 'name'>} p */
export const parameterURL = (p) => path`parameters/${p.component}/${p.vhost}/${p.name}`;

/** Is a button that needs no dialog. @param {string} label @param {string} method @param {string} url @param {string} note */
export const command = (label, method, url, note) => button(label, () => attempt(async () => {
  await request(method, url);
  tell(note);
  refresh();
}), { class: 'small' });

/** @param {Parameter} p @param {string} noun */
export function controls(p, noun) {
  const url = parameterURL(p);
  const subject = `The ${noun} ${p.name}`;
  return p.paused ? command('Resume', 'DELETE', `${url}/paused`, `${subject} is resumed.`) : [
    command('Pause', 'PUT', `${url}/paused`, `${subject} is paused.`),
    command('Restart', 'POST', `${url}/restart`, `${subject} is restarting.`),
  ];
}

/** @typedef {{ messages: number, uncounted: string, kept_queues: string[] }} Backlog */

/** @param {Backlog} backlog */
const losesMessages = (backlog) => backlog.messages > 0 || backlog.uncounted !== '';

/** Says what goes with a link, and asks for that. @param {Backlog} backlog @param {{ accepted: boolean }} form */
const backlogView = (backlog, form) => [
  backlog.messages > 0 && notice('warning', `${plural(backlog.messages, 'message')} will be deleted`,
    h('p', 'They wait at the source to be moved. Any that arrive there before the deletion go too.')),
  backlog.uncounted !== '' && notice('warning', 'Messages that could not be counted will be deleted', h('p', name(backlog.uncounted))),
  backlog.kept_queues.map((queue) => h('p', 'What it has taken and not moved stays in the queue ', h('strong', name(queue)), '.')),
  losesMessages(backlog) && checkbox(form, 'accepted', 'Delete these messages'),
];

/** @param {Parameter} p @param {string} noun @param {string} consequence */
function confirmDeletion(p, noun, consequence) {
  const form = { accepted: false };
  /** @type {import('../../lib/live.js').Resource<Backlog> | undefined} */
  let backlog;
  openDialog({
    title: `Delete ${noun}?`,
    action: `Delete ${noun}`,
    danger: true,
    body() {
      backlog = watch(`${parameterURL(p)}/backlog`);
      return [
        h('p', 'This deletes ', h('strong', name(p.name)), ' from vhost ', name(p.vhost), '.'),
        h('p', consequence),
        loaded(backlog, (counted) => backlogView(counted, form)),
      ];
    },
    ready: () => backlog?.data !== undefined && (form.accepted || !losesMessages(backlog.data)),
    submit: () => request('DELETE', parameterURL(p)).then(() => `The ${noun} ${p.name} is deleted.`),
  });
}

/** @param {Parameter} p @param {string} noun @param {string} consequence */
export const deleteButton = (p, noun, consequence) => button('Delete', () => confirmDeletion(p, noun, consequence), { class: 'small danger' });

export function whatIsHidden() {
  if (!may('monitoring')) return 'Seeing the state of links needs the tag monitoring.';
  return !may('policymaker') && 'Changing links needs the tag policymaker.';
}
