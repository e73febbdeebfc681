import { path, request } from '../lib/api.js';
import { h } from '../lib/dom.js';
import { bytes, count, duration } from '../lib/format.js';
import { watch } from '../lib/live.js';
import { href, queryString } from '../lib/location.js';
import { may } from '../lib/session.js';
import { history, rateChart } from '../parts/chart.js';
import { openDialog } from '../parts/dialog.js';
import { field, input, wholeNumber } from '../parts/form.js';
import { badge, button, card, code, facts, gauge, inline, loaded, muted, name, none, page, sideBySide } from '../parts/layout.js';
import { nodeLink } from '../parts/links.js';
import { table } from '../parts/table.js';

/** @import { Resource } from '../lib/live.js' */
/** @import { Node, Overview } from '../lib/types.js' */

/** @param {Node} node */
function health(node) {
  const troubles = [
    !node.running && 'down', node.mem_alarm && 'memory alarm', node.disk_free_alarm && 'disk alarm', node.partitions?.length > 0 && 'partitioned',
    node.in_majority === false && 'no majority',
  ].filter(Boolean);
  if (troubles.length > 0) return inline(troubles.map((trouble) => badge(trouble, 'critical')));
  return node.being_drained ? badge(node.membership?.state ?? 'drained', 'warning') : badge('running', 'ok');
}

/** A node that is down has no figures. @param {(node: Node) => import('../lib/dom.js').Child} cell */
const ifRunning = (cell) => (/** @type {Node} */ node) => (node.running ? cell(node) : none);

const memory = ifRunning((node) => gauge(node.mem_used / node.mem_limit, [bytes(node.mem_used), muted(` of ${bytes(node.mem_limit)}`)], node.mem_alarm));
const disk = ifRunning((node) =>
  gauge(node.disk_free_limit / node.disk_free, [bytes(node.disk_free), muted(`, alarm at ${bytes(node.disk_free_limit)}`)], node.disk_free_alarm));
const files = ifRunning((node) => gauge(node.fd_used / node.fd_total, [count(node.fd_used), muted(` of ${count(node.fd_total)}`)]));

const loadColumns = [
  { title: 'Leads', class: 'number', cell: (/** @type {Node} */ node) => count(node.membership?.queues_led ?? 0) },
  { title: 'Replicas', class: 'number optional', cell: (/** @type {Node} */ node) => count(node.membership?.replicas ?? 0) },
];

export function nodesTable() {
  /** @type {Resource<Node[]>} */
  const nodes = watch('nodes');
  return loaded(nodes, (all) => table([
    { title: 'Node', cell: (node) => inline(nodeLink(node.name), health(node)) },
    ...(all.some((node) => node.membership) ? loadColumns : []),
    { title: 'Memory', cell: memory },
    { title: 'Free disk', class: 'optional', cell: disk },
    { title: 'Open files', class: 'optional', cell: files },
    { title: 'Uptime', class: 'number optional', cell: ifRunning((node) => duration(node.uptime)) },
  ], all, { key: (node) => node.name }));
}

export function nodesPage() {
  /** @type {Resource<Overview>} */
  const overview = watch('overview?columns=cluster_name,listeners');
  const { data } = overview;
  return page({ title: 'Nodes', about: data && name(data.cluster_name), actions: data && may('administrator') && button('Rename cluster', () => rename(data.cluster_name)) },
    h('section.card', nodesTable()),
    card('Listeners', loaded(overview, ({ listeners = [] }) => table([
      { title: 'Protocol', cell: (listener) => inline(listener.protocol, listener.tls && badge('TLS', 'ok')) },
      { title: 'Node', class: 'optional', cell: (listener) => nodeLink(listener.node) },
      { title: 'Address', cell: (listener) => code(listener.ip_address) },
      { title: 'Port', class: 'number', cell: (listener) => listener.port },
    ], listeners))));
}

/** @param {string} current */
function rename(current) {
  const form = { name: current };
  openDialog({
    title: 'Rename the cluster',
    action: 'Rename',
    body: () => field('Name', input(form, 'name', { required: true })),
    submit: () => request('PUT', 'cluster-name', { body: form }).then(() => 'The cluster is renamed.'),
  });
}

const memoryUses = { binary: 'Queued messages', other_proc: 'Other heap and stacks', allocated_unused: 'Free heap', other_system: 'Store and runtime' };

/** @param {string} id */
export function nodePage(id) {
  /** @type {Resource<Node>} */
  const resource = watch(path`nodes/${id}` + queryString({ memory: true, node_stats_age: history().lengths_age, node_stats_incr: 5 }));
  const { data } = resource;
  const actions = data?.running && may('administrator') && button('Change alarms', () => changeAlarms(data));
  return page({ title: id, parent: ['Nodes', href(['nodes'])], about: data && health(data), actions }, loaded(resource, (node) => node.running && [
    sideBySide(
      card('Resources', facts([
        ['Memory', memory(node)], ['Free disk', disk(node)], ['Open files', files(node)],
        ['Connections', gauge(node.sockets_used / node.sockets_total, [count(node.sockets_used), muted(` of ${count(node.sockets_total)}`)])],
      ])),
      card('Memory', facts(Object.entries(memoryUses).map(([use, label]) => {
        const used = node.memory?.[use] ?? 0;
        return [label, gauge(used / node.mem_used, bytes(used))];
      })))),
    sideBySide(
      rateChart('Connection churn', node, { connection_created: 'Opened', connection_closed: 'Closed', channel_created: 'Channels opened' }),
      rateChart('Queue churn', node, { queue_declared: 'Declared', queue_created: 'Created', queue_deleted: 'Deleted' })),
    card('Process', facts([
      ['Version', node.applications[0]?.version], ['Runtime', node.erlang_full_version], ['Uptime', duration(node.uptime)], ['Process id', node.os_pid],
      ['Processors', node.processors], ['Goroutines', count(node.proc_used)], ['Data folder', code(node.db_dir)],
      node.membership && ['Cluster address', code(node.membership.address)],
    ])),
  ], 'There is no such node'));
}

const mebibyte = 2 ** 20;

/** @param {Node} node */
function changeAlarms(node) {
  const form = { memory: String(Math.round(node.mem_limit / mebibyte)), disk: String(Math.round(node.disk_free_limit / mebibyte)) };
  openDialog({
    title: 'Change alarms',
    action: 'Save',
    body: () => [
      h('p', 'An alarm blocks every publisher. These limits hold until the node restarts.'),
      field('Memory limit, in MiB', input(form, 'memory'), `${bytes(node.mem_used)} is in use.`),
      field('Least free disk, in MiB', input(form, 'disk'), `${bytes(node.disk_free)} is free.`),
    ],
    async submit() {
      const body = { mem_limit: wholeNumber(form.memory, 'The memory limit') * mebibyte, disk_free_limit: wholeNumber(form.disk, 'The disk limit') * mebibyte };
      await request('PUT', path`nodes/${node.name}/limits`, { body });
      return 'The alarms are changed.';
    },
  });
}
