// Which page an address shows. Lists and details have the addresses that RabbitMQ gives them, so bookmarks keep working.

import { here } from '../lib/location.js';
import { may } from '../lib/session.js';
import { definitionsPage } from '../pages/admin/definitions.js';
import { limitsPage } from '../pages/admin/limits.js';
import { policiesPage } from '../pages/admin/policies.js';
import { userPage, usersPage } from '../pages/admin/users.js';
import { vhostPage, vhostsPage } from '../pages/admin/vhosts.js';
import { channelPage, channelsPage } from '../pages/clients/channels.js';
import { connectionPage, connectionsPage } from '../pages/clients/connections.js';
import { consumerPage, consumersPage } from '../pages/clients/consumers.js';
import { exchangePage } from '../pages/exchanges/exchange.js';
import { exchangesPage } from '../pages/exchanges/list.js';
import { federationPage } from '../pages/links/federation.js';
import { shovelsPage } from '../pages/links/shovels.js';
import { nodePage, nodesPage } from '../pages/nodes.js';
import { overviewPage } from '../pages/overview.js';
import { queuesPage } from '../pages/queues/list.js';
import { queuePage } from '../pages/queues/queue.js';
import { empty, failure, page } from '../parts/layout.js';

/**
 * @typedef {object} Section
 * @property {string} id the first segment of its addresses
 * @property {string} title
 * @property {string} group
 * @property {import('../parts/icons.js').IconName} icon
 * @property {Parameters<typeof may>[0][]} [roles] any of them opens it
 * @property {() => import('../lib/dom.js').Child} list
 * @property {(...segments: string[]) => import('../lib/dom.js').Child} [detail] needs as many segments as it has parameters without a default
 */

/** @type {Section[]} */
export const sections = [
  { id: '', title: 'Overview', group: '', icon: 'overview', list: overviewPage },
  { id: 'queues', title: 'Queues', group: '', icon: 'queue', list: queuesPage, detail: queuePage },
  { id: 'exchanges', title: 'Exchanges', group: '', icon: 'exchange', list: exchangesPage, detail: exchangePage },
  { id: 'policies', title: 'Policies', group: '', icon: 'policy', list: policiesPage },
  { id: 'connections', title: 'Connections', group: 'Clients', icon: 'connection', list: connectionsPage, detail: connectionPage },
  { id: 'channels', title: 'Channels', group: 'Clients', icon: 'channel', list: channelsPage, detail: channelPage },
  { id: 'consumers', title: 'Consumers', group: 'Clients', icon: 'consumer', list: consumersPage, detail: consumerPage },
  { id: 'shovels', title: 'Shovels', group: 'Links', icon: 'shovel', roles: ['monitoring', 'policymaker'], list: shovelsPage },
  { id: 'federation', title: 'Federation', group: 'Links', icon: 'federation', roles: ['monitoring', 'policymaker'], list: federationPage },
  { id: 'nodes', title: 'Nodes', group: 'Administration', icon: 'node', roles: ['monitoring'], list: nodesPage, detail: nodePage },
  { id: 'vhosts', title: 'Vhosts', group: 'Administration', icon: 'vhost', roles: ['administrator'], list: vhostsPage, detail: vhostPage },
  { id: 'users', title: 'Users', group: 'Administration', icon: 'user', roles: ['administrator'], list: usersPage, detail: userPage },
  { id: 'limits', title: 'Limits', group: 'Administration', icon: 'limit', roles: ['administrator'], list: limitsPage },
  { id: 'definitions', title: 'Export and import', group: 'Administration', icon: 'file', roles: ['administrator'], list: definitionsPage },
];

/** @param {Section} section */
export const isOpen = ({ roles }) => roles?.some(may) ?? true;

/** A page that fails leaves the rest of the UI in working order. */
export function currentPage() {
  try {
    return route();
  } catch (error) {
    reportError(error);
    return page({ title: 'This page cannot be shown' }, failure(error));
  }
}

function route() {
  const [id, ...names] = here().segments;
  const section = sections.find((one) => one.id === id);
  if (section && !isOpen(section)) {
    return page({ title: section.title }, empty('You may not see this', `It needs a user with the tag ${section.roles?.join(' or ')}.`));
  }
  if (section && names.join('') === '') return section.list();
  if (section?.detail && names.length >= section.detail.length) return section.detail(...names);
  return page({ title: 'Not found' }, empty('There is no page at this address'));
}
