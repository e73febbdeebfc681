import { path } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { watch } from '../../lib/live.js';
import { param, setParams } from '../../lib/location.js';
import { inChosenVHost, may } from '../../lib/session.js';
import { entriesEditor, toEntries, toTable } from '../../parts/entries.js';
import { field, input, row, select } from '../../parts/form.js';
import { addButton, badge, button, empty, inline, loaded, muted, name, page } from '../../parts/layout.js';
import { exchangeTitle } from '../../parts/links.js';
import { searchBox, table, vhostColumn } from '../../parts/table.js';
import { addresses, commonOffers, editParameter, fromURIs, toURIs, urisField } from './definition.js';
import { controls, deleteButton, statusColumns, whatIsHidden } from './status.js';

/** @import { Resource } from '../../lib/live.js' */
/** @import { LinkStatus, Parameter } from '../../lib/types.js' */
/** @typedef {Parameter<Record<string, unknown>>} Definition */
/** @typedef {{ vhost: string, name: string, definition?: Definition, status?: LinkStatus }} Shovel a user's tags may hide either half */
/** @typedef {'src' | 'dest'} Side */

/** @param {{ vhost: string, name: string }} shovel */
const keyOf = (shovel) => path`${shovel.vhost}/${shovel.name}`;

export function shovelsPage() {
  /** @type {Resource<Definition[]> | false} */
  const definitions = may('policymaker') && watch(inChosenVHost('parameters/shovel'));
  /** @type {Resource<LinkStatus[]> | false} */
  const statuses = may('monitoring') && watch(`${inChosenVHost('links')}?kind=shovel`);
  return page({
    title: 'Shovels',
    about: whatIsHidden(),
    actions: [searchBox('Filter by name', param('q'), (q) => setParams({ q })), definitions && addButton('New shovel', () => edit())],
  }, h('section.card', definitions
    ? loaded(definitions, (all) => listDefined(all, statuses ? statuses.data : []))
    : statuses && loaded(statuses, listRunning)));
}

/** @param {Definition[]} definitions @param {LinkStatus[]} [statuses] */
function listDefined(definitions, statuses = []) {
  const byKey = new Map(statuses.map((status) => [keyOf(status), status]));
  return list(definitions.map((definition) => ({ ...definition, definition, status: byKey.get(keyOf(definition)) })));
}

/** Is for a user who may not see the definitions. @param {LinkStatus[]} statuses */
function listRunning(statuses) {
  const present = statuses.filter((status) => status.state !== 'deleting');
  return list(present.map((status) => ({ ...status, status })));
}

/** @param {Shovel[]} shovels */
function list(shovels) {
  const filter = param('q').toLowerCase();
  return table([
    { title: 'Name', cell: (shovel) => inline(h('strong', name(shovel.name)), !may('monitoring') && shovel.definition?.paused && badge('paused')) },
    vhostColumn(),
    { title: 'From', class: 'optional', cell: (shovel) => end(shovel, 'src') },
    { title: 'To', class: 'optional', cell: (shovel) => end(shovel, 'dest') },
    ...may('monitoring') ? statusColumns((/** @type {Shovel} */ shovel) => shovel.status) : [],
    may('policymaker') && {
      title: 'Actions',
      class: 'buttons',
      cell: ({ definition }) => definition && h('div.button-grid',
        controls(definition, 'shovel'),
        button('Edit', () => edit(definition), { class: 'small' }),
        deleteButton(definition, 'shovel', 'src-exchange' in definition.value
          ? 'Its queue at the source is deleted, with what waits there.'
          : 'What it has not moved stays in its source queue.')),
    },
  ], shovels.filter((shovel) => shovel.name.toLowerCase().includes(filter)), {
    key: keyOf,
    whenEmpty: filter ? empty('No shovel matches the filter') : empty('There is no shovel', 'A shovel moves messages to a queue or an exchange, here or on another broker.'),
  });
}

/** @param {unknown} queue @param {unknown} exchange */
function endName(queue, exchange) {
  if (typeof queue === 'string') return name(queue);
  if (typeof exchange === 'string') return inline(name(exchangeTitle(exchange)), badge('exchange'));
  return muted('as published');
}

/** @param {Shovel} shovel @param {Side} side */
function end({ definition, status }, side) {
  /** @param {string} key */
  const get = (key) => definition?.value[`${side}-${key}`] ?? status?.details[`${side}_${key}`];
  return [
    endName(get('queue'), get('exchange')),
    addresses(status?.details[`${side}_uri`] ?? get('uri')).map((uri) => h('small', name(uri))),
  ];
}

/** @type {import('../../lib/settings.js').Offer[]} */
const offers = [
  ...commonOffers,
  { key: 'src-prefetch-count', label: 'Prefetch', kind: 'count', hint: 'The most messages in flight' },
  { key: 'src-delete-after', label: 'Delete the shovel after', kind: 'json', hint: 'A number of messages, or "queue-length" for those there now' },
  { key: 'src-predeclared', label: 'Never declare the source', kind: 'boolean' },
  { key: 'dest-predeclared', label: 'Never declare the target', kind: 'boolean' },
  { key: 'src-queue-args', label: 'Source queue’s arguments', kind: 'json' },
  { key: 'dest-queue-args', label: 'Target queue’s arguments', kind: 'json' },
  { key: 'src-consumer-args', label: 'Consumer’s arguments', kind: 'json' },
  { key: 'dest-publish-properties', label: 'Properties to set', kind: 'json' },
  { key: 'dest-add-forward-headers', label: 'Add x-shovelled', kind: 'boolean' },
  { key: 'dest-add-timestamp-header', label: 'Add x-shovelled-timestamp', kind: 'boolean' },
];

/** @param {Side} side */
const keysOf = (side) => ['uri', 'queue', 'exchange', 'exchange-key'].map((key) => `${side}-${key}`);

/** @param {unknown} queue @param {unknown} exchange @returns {string} */
function endKind(queue, exchange) {
  if (exchange !== undefined) return 'exchange';
  return queue === undefined ? 'same' : 'queue';
}

/** Is the half of the form for one end. @param {Side} side @param {Record<string, unknown>} [value] */
function endForm(side, value) {
  const [uri, queue, exchange, key] = keysOf(side).map((one) => value?.[one]);
  const title = side === 'src' ? 'Source' : 'Target';
  const uris = toURIs(uri);
  const form = {
    kind: value ? endKind(queue, exchange) : 'queue',
    name: [queue, exchange].find((one) => typeof one === 'string') ?? '',
    key: typeof key === 'string' ? key : '',
  };
  /** @type {import('../../parts/form.js').Choice[]} */
  const kinds = [['queue', 'Queue'], ['exchange', 'Exchange'], ['same', 'The exchange that it was published to']];
  return {
    view: () => h('div.form', { key: side },
      urisField(`${title} URI`, uris, 'Empty for this vhost. For a cluster, one a line.'),
      row(field(`${title} type`, select(form, 'kind', side === 'src' ? kinds.slice(0, 2) : kinds)),
        form.kind !== 'same' && field(`${title} name`, input(form, 'name', { required: form.kind === 'queue' }))),
      form.kind !== 'queue' && (side === 'src' ? field('Binding key', input(form, 'key')) : field('Routing key', input(form, 'key'), 'Empty keeps each message’s own.'))),
    /** An empty key that was stored stays, as it differs from none. @param {string} vhost */
    value: (vhost) => ({
      [`${side}-uri`]: uris.text.trim() === '' ? path`amqp:///${vhost}` : fromURIs(uris),
      ...form.kind !== 'same' && { [`${side}-${form.kind}`]: form.name },
      ...form.kind !== 'queue' && (form.key !== '' || key === '') && { [`${side}-exchange-key`]: form.key },
    }),
  };
}

/** @param {Definition} [given] */
function edit(given) {
  const source = endForm('src', given?.value);
  const target = endForm('dest', given?.value);
  const own = [...keysOf('src'), ...keysOf('dest')];
  const entries = toEntries(Object.fromEntries(Object.entries(given?.value ?? {}).filter(([key]) => !own.includes(key))), offers);
  editParameter({
    component: 'shovel',
    noun: 'shovel',
    given,
    body: () => [h('div.ends', source.view(), target.view()), entriesEditor('Settings', 'a setting', entries, offers)],
    value: (vhost) => ({ ...source.value(vhost), ...target.value(vhost), ...toTable(entries) }),
  });
}
