// The address of each thing, and a link to it.

import { h } from '../lib/dom.js';
import { href } from '../lib/location.js';
import { may } from '../lib/session.js';
import { inline, muted, name } from './layout.js';

/** The default exchange has no name, so paths call it amq.default. @param {string} exchange */
export const exchangeSegment = (exchange) => exchange || 'amq.default';

/** @param {string} exchange */
export const exchangeTitle = (exchange) => exchange || '(default exchange)';

/** @param {string} target @param {string} text */
export const link = (target, text) => h('a', { href: target }, name(text));

/** @param {string} vhost @param {string} queue */
export const queueLink = (vhost, queue) => link(href(['queues', vhost, queue]), queue);

/** @param {string} vhost @param {string} exchange */
export const exchangeLink = (vhost, exchange) => link(href(['exchanges', vhost, exchangeSegment(exchange)]), exchangeTitle(exchange));

/** @param {string} vhost @param {string} kind @param {string} target */
export const destinationLink = (vhost, kind, target) => (kind === 'queue' ? queueLink : exchangeLink)(vhost, target);

/** @param {string} connection @param {string} [label] */
export const connectionLink = (connection, label) => link(href(['connections', connection]), label || peer(connection));

/** @param {string} channel */
export const channelLink = (channel) => link(href(['channels', channel]), peer(channel));

/** @param {string} channel @param {string} tag */
export const consumerLink = (channel, tag) => link(href(['consumers', channel, tag]), tag);

/** @param {string} node */
export const nodeLink = (node) => (may('monitoring') ? link(href(['nodes', node]), node) : name(node));

/** @param {string} user */
export const userLink = (user) => (may('administrator') ? link(href(['users', user]), user) : name(user));

/** @param {string} vhost */
export const vhostLink = (vhost) => (may('administrator') ? link(href(['vhosts', vhost]), vhost) : name(vhost));

/** @param {string} policy */
export const policyLink = (policy) => link(href(['policies'], { q: policy }), policy);

/** Drops the node's end from the name of a connection or a channel. @param {string} full */
export const peer = (full) => full.replace(/ -> \S+/, '');

/** @param {string} vhost @param {import('../lib/types.js').Sender} from */
export function sender(vhost, from) {
  switch (from.kind) {
    case 'connection': return inline(connectionLink(from.name, from.client_name), muted(name(from.user)));
    case 'dead_letters': return ['Dead letters of ', queueLink(vhost, from.name)];
    case 'delayed': return ['Delayed by ', exchangeLink(vhost, from.name)];
    case 'http': return 'The HTTP API';
    case 'hidden': return muted('Another user’s connection');
    default: return name(from.name || from.kind);
  }
}
