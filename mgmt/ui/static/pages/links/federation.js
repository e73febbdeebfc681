import { path } from '../../lib/api.js';
import { h } from '../../lib/dom.js';
import { watch } from '../../lib/live.js';
import { href, param, setParams } from '../../lib/location.js';
import { inChosenVHost, may } from '../../lib/session.js';
import { settingText } from '../../lib/settings.js';
import { entriesEditor, toEntries, toTable } from '../../parts/entries.js';
import { field, select } from '../../parts/form.js';
import { addButton, badge, button, card, empty, inline, loaded, name, page, pairs } from '../../parts/layout.js';
import { destinationLink } from '../../parts/links.js';
import { sideList, table, vhostColumn } from '../../parts/table.js';
import { addresses, commonOffers, editParameter, fromURIs, toURIs, urisField } from './definition.js';
import { command, controls, deleteButton, statusColumns, whatIsHidden } from './status.js';

/** @import { Resource } from '../../lib/live.js' */
/** @import { FederationLink, Parameter } from '../../lib/types.js' */
/** @typedef {Parameter<{ uri: unknown } & Record<string, unknown>>} Upstream */
/** @typedef {Parameter<({ upstream: string } & Record<string, unknown>)[]>} UpstreamSet */

export const federationPage = () => page({
  title: 'Federation',
  about: whatIsHidden(),
  actions: may('policymaker') && addButton('New upstream', () => editUpstream()),
}, may('monitoring') && linksCard(), may('policymaker') && [upstreamsCard(), setsCard()]);

function linksCard() {
  const onlyDown = param('down') !== '';
  const actions = button('Only those not running', () => setParams({ down: !onlyDown }), { class: 'small', 'aria-pressed': onlyDown });
  return card({ title: 'Links', note: 'Lag is what waits upstream.', actions }, sideList({
    url: inChosenVHost('federation-links') + (onlyDown ? '/state/down' : ''),
    noun: 'link',
    key: (/** @type {FederationLink} */ link) => link.id,
    whenEmpty: onlyDown ? empty('All links are running') : empty('There is no link',
      ['A ', h('a', { href: href(['policies']) }, 'policy'), ' that names an upstream gives one to each exchange or queue that it matches.']),
    columns: [
      { title: 'Federated', cell: (link) => inline(destinationLink(link.vhost, link.type, link.exchange ?? link.queue ?? ''), badge(link.type)) },
      vhostColumn(),
      { title: 'From', class: 'optional', cell: origin },
      ...statusColumns((/** @type {FederationLink} */ link) => ({ ...link, error: link.last_error, error_at: link.last_error_at })),
      may('policymaker') && {
        title: 'Actions',
        class: 'buttons',
        cell: (link) => link.state !== 'paused' &&
          command('Restart', 'DELETE', path`federation-links/vhost/${link.vhost}/${link.id}/${link.node || 'any'}/restart`, 'The link is restarting.'),
      },
    ],
  }));
}

/** @param {FederationLink} link */
function origin(link) {
  const source = link.upstream_exchange ?? link.upstream_queue ?? '';
  return [name(link.upstream), source !== (link.exchange ?? link.queue) && [': ', name(source)], h('small', addresses(link.uri).map(name))];
}

/** @param {Record<string, unknown>} value @param {string} key */
const without = (value, key) => Object.fromEntries(Object.entries(value).filter(([other]) => other !== key));

/** @param {Parameter} p */
const keyOf = (p) => path`${p.vhost}/${p.name}`;

const queuesGo = 'The links of exchanges delete their queues upstream, with what waits there, unless resource-cleanup-mode is never.';

function upstreamsCard() {
  /** @type {Resource<Upstream[]>} */
  const upstreams = watch(inChosenVHost('parameters/federation-upstream'));
  return card('Upstreams', loaded(upstreams, (all) => table([
    { title: 'Name', cell: (upstream) => inline(h('strong', name(upstream.name)), upstream.paused && badge('paused')) },
    vhostColumn(),
    { title: 'Address', class: 'optional', cell: (upstream) => addresses(upstream.value.uri).map((uri) => h('div', name(uri))) },
    { title: 'Settings', class: 'extra', cell: (upstream) => pairs(without(upstream.value, 'uri'), settingText) },
    {
      title: 'Actions',
      class: 'buttons',
      cell: (upstream) => [
        controls(upstream, 'upstream'), button('Edit', () => editUpstream(upstream), { class: 'small' }), deleteButton(upstream, 'upstream', `Its links stop. ${queuesGo}`),
      ],
    },
  ], all, { key: keyOf, whenEmpty: empty('There is no upstream', 'An upstream is a broker, or a vhost, that exchanges and queues here get messages from.') })));
}

function setsCard() {
  /** @type {Resource<UpstreamSet[]>} */
  const sets = watch(inChosenVHost('parameters/federation-upstream-set'));
  const actions = button('New set', () => editSet(), { class: 'small' });
  return card({ title: 'Upstream sets', note: 'The set “all” is always there.', actions }, loaded(sets, (all) => table([
    { title: 'Name', cell: (set) => h('strong', name(set.name)) },
    vhostColumn(),
    {
      title: 'Upstreams',
      cell: (set) => set.value.map((member) => h('div', inline(name(member.upstream), Object.keys(member).length > 1 && pairs(without(member, 'upstream'), settingText)))),
    },
    {
      title: 'Actions',
      class: 'buttons',
      cell: (set) => [button('Edit', () => editSet(set), { class: 'small' }), deleteButton(set, 'set', 'The links that come from it stop. Those of exchanges first move what waits for them upstream.')],
    },
  ], all, { key: keyOf, whenEmpty: empty('There is no other set') })));
}

/** @type {import('../../lib/settings.js').Offer[]} */
const offers = [
  ...commonOffers,
  { key: 'prefetch-count', label: 'Prefetch', kind: 'count', hint: 'The most messages in flight' },
  { key: 'trust-user-id', label: 'Keep each message’s user-id', kind: 'boolean' },
  { key: 'exchange', label: 'Upstream exchange', kind: 'text', hint: 'By default, the federated one’s name' },
  { key: 'max-hops', label: 'Most hops', kind: 'count', hint: 'How many links a message of an exchange may cross' },
  { key: 'expires', label: 'Delete the link’s queue when unused for', kind: 'millis' },
  { key: 'message-ttl', label: 'Message TTL in the link’s queue', kind: 'millis' },
  { key: 'queue-type', label: 'Type of the link’s queue', kind: ['quorum', 'classic'] },
  { key: 'resource-cleanup-mode', label: 'Delete the link’s queue with the link', kind: ['never', 'default'] },
  { key: 'queue', label: 'Upstream queue', kind: 'text', hint: 'By default, the federated one’s name' },
  { key: 'consumer-tag', label: 'Consumer tag', kind: 'text' },
];

/** @param {Upstream} [given] */
function editUpstream(given) {
  const uris = toURIs(given?.value.uri);
  const entries = toEntries(without(given?.value ?? {}, 'uri'), offers);
  editParameter({
    component: 'federation-upstream',
    noun: 'upstream',
    given,
    body: () => [
      urisField('URI', uris, 'For a cluster, one a line. amqp:///name is a vhost of this broker.', { required: true }),
      entriesEditor('Settings', 'a setting', entries, offers),
    ],
    value: () => ({ uri: fromURIs(uris), ...toTable(entries) }),
  });
}

/** @param {UpstreamSet} [given] */
function editSet(given) {
  let lastID = 0;
  /** @param {UpstreamSet['value'][0]} member */
  const toForm = (member) => ({ id: ++lastID, upstream: member.upstream, entries: toEntries(without(member, 'upstream'), offers) });
  const members = (given?.value ?? [{ upstream: '' }]).map(toForm);
  /** @param {string} vhost */
  function body(vhost) {
    /** @type {Resource<{ name: string }[]>} */
    const upstreams = watch(path`parameters/federation-upstream/${vhost}?columns=name`, { slot: 'upstream names' });
    const names = upstreams.data?.map((upstream) => upstream.name) ?? [];
    return [
      members.map((member, index) => h('div.card.padded', { key: member.id },
        field(`Upstream ${index + 1}`, select(member, 'upstream', [...new Set([member.upstream, ...names])], { required: true })),
        entriesEditor('In this set', 'a setting', member.entries, offers),
        h('div.actions', button('Remove from the set', () => members.splice(index, 1), { class: 'small danger' })))),
      h('div.actions', button('Add an upstream', () => members.push(toForm({ upstream: '' })), { class: 'small' })),
    ];
  }
  editParameter({
    component: 'federation-upstream-set', noun: 'set', given, body, value: () => members.map(({ upstream, entries }) => ({ upstream, ...toTable(entries) })),
  });
}
