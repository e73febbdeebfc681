import { ApiError, path, reach, request, save, send } from '../../lib/api.js';
import { h, redraw } from '../../lib/dom.js';
import { count, dateTime, plural, visible } from '../../lib/format.js';
import { pageState, queryString } from '../../lib/location.js';
import { vhostNames } from '../../lib/session.js';
import { attempt, closeDialog, openDialog } from '../../parts/dialog.js';
import { checkbox, chooser, field, select } from '../../parts/form.js';
import { button, card, failure, loading, name, notice, padded, page, sideBySide } from '../../parts/layout.js';
import { effects } from './policies.js';

/** @typedef {{ changes: string[], notices: string[], fingerprint?: string, policy_effects?: import('../../lib/types.js').PolicyPreview[] }} Report */

/**
 * @typedef {object} Upload
 * @property {Blob} content read once, so that what is imported is what was previewed
 * @property {string} url
 * @property {Report} [report]
 * @property {unknown} [error]
 * @property {boolean} [imported]
 * @property {boolean} [outdated] the import was refused, and this is the new difference
 */

/** @typedef {{ vhost: string, upload?: Upload }} Import */

const linesShown = 1000;

/** @param {string} vhost */
const definitionsOf = (vhost) => `definitions${vhost && path`/${vhost}`}`;

/** @param {string} whole @returns {import('../../parts/form.js').Choice[]} */
const scopes = (whole) => [['', whole], ...vhostNames() ?? []];

export function definitionsPage() {
  const state = pageState('import', () => /** @type {Import} */ ({ vhost: '' }));
  return page({ title: 'Export and import', about: 'Users, vhosts, permissions, policies, queues, exchanges and bindings, in RabbitMQ’s format. No messages.' },
    sideBySide(exportCard(), importCard(state)), state.upload && difference(state, state.upload));
}

function exportCard() {
  const form = pageState('export', () => ({ vhost: '', forRabbitMQ: false }));
  const download = () => attempt(async () => {
    const response = await send('GET', definitionsOf(form.vhost) + queryString({ for: form.forRabbitMQ && 'rabbitmq' }));
    save(await reach(response.blob()), `definitions-${dateTime(Date.now()).slice(0, 10)}.json`);
  });
  return card('Export', padded(
    field('Scope', select(form, 'vhost', scopes('Everything')), 'An export of everything holds password hashes. Keep it as a secret.'),
    checkbox(form, 'forRabbitMQ', 'Fit for RabbitMQ', 'Leaves out what RabbitMQ would refuse, and lists it in the file.'),
    h('div.actions', button('Download definitions', download))));
}

/** @param {Import} state @param {Blob} content */
async function rehearse(state, content, outdated = false) {
  /** @type {Upload} */
  const upload = { content, url: definitionsOf(state.vhost), outdated };
  state.upload = upload;
  redraw();
  try {
    upload.report = await request('POST', `${upload.url}?dry_run=true`, { body: content });
  } catch (error) {
    upload.error = error;
  }
}

/** @param {Import} state */
function importCard(state) {
  /** @param {import('../../parts/form.js').Typed} event */
  const onchange = ({ target }) => attempt(async () => {
    const file = target.files?.[0];
    delete state.upload;
    if (file) await rehearse(state, new Blob([await file.arrayBuffer()]));
  });
  // Choosing the same file again, once it is mended, must count as a change.
  const onclick = (/** @type {import('../../parts/form.js').Typed} */ { target }) => { target.value = ''; };
  return card('Import', padded(
    field('Into', chooser(state.vhost, scopes('The vhosts that the file names'), (vhost) => {
      state.vhost = vhost;
      const { upload } = state;
      if (upload) void attempt(() => rehearse(state, upload.content));
    }), 'An import adds and changes, and deletes nothing. It is all or nothing.'),
    field('Definitions file', h('input', { type: 'file', accept: '.json,application/json', onchange, onclick }), 'You see the difference before anything changes.')));
}

/** @param {string[]} all */
const lines = (all) => h('ul.lines', { tabindex: 0 },
  all.slice(0, linesShown).map((line) => h('li', h('bdi', visible(line)))), all.length > linesShown && h('li.muted', `and ${count(all.length - linesShown)} more`));

/** @param {Import} state @param {Upload} upload */
function difference(state, upload) {
  const { report, error, imported } = upload;
  if (error !== undefined) return failure(error);
  if (!report) return loading;
  const changes = plural(report.changes.length, 'change');
  const confirm = () => confirmImport(state, upload, report);
  return [
    upload.outdated && !imported && notice('warning', 'Nothing was imported, as the broker had changed since the difference was shown. This is the difference now.'),
    report.changes.length === 0
      ? notice('ok', 'The file changes nothing.')
      : card({ title: imported ? 'Imported' : 'What would change', note: changes, actions: !imported && button(`Import ${changes}`, confirm, { class: 'primary' }) },
        lines(report.changes)),
    report.notices.length > 0 && card('Notices', lines(report.notices)),
    !imported && report.policy_effects?.map((preview) => [h('h2', 'Policies in vhost ', name(preview.vhost)), effects(preview)]),
  ];
}

/** @param {Import} state @param {Upload} upload @param {Report} report */
function confirmImport(state, upload, report) {
  const form = { startLinks: false };
  const losing = (report.policy_effects ?? []).filter((preview) => preview.loss.total > 0);
  openDialog({
    title: 'Import definitions?',
    action: 'Import',
    danger: losing.length > 0,
    body: () => [
      h('p', `This makes the ${plural(report.changes.length, 'change')} shown. Users, permissions and policies that exist are overwritten.`),
      losing.map(({ vhost, loss }) => notice('warning', ['In vhost ', name(vhost), ': ', visible(loss.summary)])),
      checkbox(form, 'startLinks', 'Start new shovels and upstreams at once', 'Otherwise they arrive paused. One that runs takes messages from its source.'),
    ],
    async submit() {
      const query = queryString({ report: true, pause_links: !form.startLinks, expect: report.fingerprint });
      try {
        Object.assign(upload, { report: await request('POST', upload.url + query, { body: upload.content }), imported: true });
        return 'The definitions are imported.';
      } catch (error) {
        if (!(error instanceof ApiError) || error.status !== 409) throw error;
        closeDialog();
        return rehearse(state, upload.content, true);
      }
    },
  });
}
