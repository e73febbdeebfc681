// A picture of the routes around a queue or an exchange. Messages flow from left to right.

import { h } from '../../lib/dom.js';
import { compact, plural, visible } from '../../lib/format.js';
import { watch } from '../../lib/live.js';
import { href, param, setParams } from '../../lib/location.js';
import { chooser } from '../../parts/form.js';
import { card, loaded } from '../../parts/layout.js';
import { exchangeSegment, exchangeTitle } from '../../parts/links.js';

/** @typedef {{ id: string, kind: string, name: string, type: string, column: number, missing: boolean, more: number, messages?: number }} Vertex */
/** @typedef {{ from: string, to: string, kind: string, routing_key: string | null }} Edge */
/** @typedef {{ nodes: Vertex[], edges: Edge[], truncated: boolean }} Graph */
/** @typedef {{ x: number, y: number }} Point */

const boxWidth = 156;
const boxHeight = 44;
const columnStep = 286;
const rowStep = 62;
const margin = 22;
const laneStep = 16;

/** @param {string} vhost @param {string} url */
export function graphCard(vhost, url) {
  const depth = param('depth') || '4';
  /** @type {import('../../lib/live.js').Resource<Graph>} */
  const graph = watch(`${url}/graph?depth=${encodeURIComponent(depth)}`);
  const depths = chooser(depth, [1, 2, 4, 8].map((n) => /** @type {[string, string]} */ ([String(n), `${plural(n, 'step')} each way`])),
    (chosen) => setParams({ depth: chosen }), { class: 'quiet', 'aria-label': 'Depth' });
  return card({ title: 'Routes', note: graph.data?.truncated && 'Some are left out.', actions: depths }, loaded(graph, (data) => picture(vhost, data)));
}

/** Is the mean of those that are placed already. @param {string} id @param {Edge[]} edges @param {Map<string, Point>} points */
function heightOfNeighbours(id, edges, points) {
  const neighbours = edges.filter(({ from, to }) => from === id || to === id).map(({ from, to }) => (from === id ? to : from));
  const heights = neighbours.flatMap((neighbour) => points.get(neighbour)?.y ?? []);
  return heights.reduce((sum, y) => sum + y, 0) / (heights.length || 1);
}

/** Puts each column in the order of its neighbours nearer the middle, so that few lines cross. @param {Graph} graph */
function place({ nodes, edges }) {
  const columns = Map.groupBy(nodes, (node) => node.column);
  const order = [...columns.keys()].sort((a, b) => a - b);
  const rows = Math.max(...[...columns.values()].map((column) => column.length));
  /** @type {Map<string, Point>} */
  const points = new Map();
  const fromTheMiddle = [...columns].sort(([a], [b]) => Math.abs(a) - Math.abs(b));
  for (const [column, members] of fromTheMiddle) {
    const x = margin + order.indexOf(column) * columnStep;
    const firstRow = (rows - members.length) / 2;
    const wishes = members.map(({ id }) => ({ id, y: heightOfNeighbours(id, edges, points) }));
    wishes.sort((a, b) => a.y - b.y);
    wishes.forEach(({ id }, row) => points.set(id, { x, y: margin + (firstRow + row) * rowStep }));
  }
  return { points, width: 2 * margin + (order.length - 1) * columnStep + boxWidth, bottom: margin + (rows - 1) * rowStep + boxHeight };
}

/** @param {string} vhost @param {Graph} graph */
function picture(vhost, graph) {
  const { points, width, bottom } = place(graph);
  /** @param {string} id */
  const at = (id) => points.get(id) ?? { x: 0, y: 0 };
  let floor = bottom;
  const lines = [];
  // Edges of one kind between two nodes share a line.
  for (const parallel of Map.groupBy(graph.edges, (edge) => JSON.stringify([edge.from, edge.to, edge.kind])).values()) {
    const from = at(parallel[0].from);
    const to = at(parallel[0].to);
    if (to.x > from.x) {
      const arriving = graph.edges.filter((edge) => edge.to === parallel[0].to);
      lines.push(line(parallel, forward(from, to, arriving.length > parallel.length), to));
    } else {
      floor += laneStep;
      lines.push(line(parallel, backward(from, to, floor), to));
    }
  }
  /** @param {HTMLElement} frame */
  const oncreate = (frame) => {
    const { x, y } = at(graph.nodes[0].id);
    const scale = Math.min(frame.scrollWidth / width, 1);
    frame.scrollTo(scale * (x + boxWidth / 2) - frame.clientWidth / 2, scale * (y + boxHeight / 2) - frame.clientHeight / 2);
  };
  // It shrinks a little to fit, and scrolls beyond that.
  const style = { minWidth: `${0.85 * width}px`, maxWidth: `${width}px` };
  // Without a key it would take over the element that said it was loading, and not be created.
  return h('div.graph', { key: graph.nodes[0].id, oncreate }, h('svg', { viewBox: `0 0 ${width} ${floor + margin}`, style },
    lines, graph.nodes.map((node, index) => box(vhost, node, at(node.id), index === 0))));
}

/** @typedef {{ d: string, label: Point, anchor: string }} Course */

/** A line leaves the right side of one box and enters the left side of another. @param {Point} from @param {Point} to */
const ends = (from, to) => ({ x1: from.x + boxWidth, y1: from.y + boxHeight / 2, x2: to.x, y2: to.y + boxHeight / 2 });

/** Its label is at the end where fewer lines meet. @param {Point} from @param {Point} to @param {boolean} converges @returns {Course} */
function forward(from, to, converges) {
  const { x1, y1, x2, y2 } = ends(from, to);
  const bend = converges ? x2 - 26 : x1 + 18;
  const d = `M${x1} ${y1}H${bend - 18}C${bend} ${y1} ${bend} ${y2} ${bend + 18} ${y2}H${x2}`;
  return converges ? { d, label: { x: x1 + 6, y: y1 - 6 }, anchor: 'start' } : { d, label: { x: x2 - 10, y: y2 - 6 }, anchor: 'end' };
}

/** Goes round below every box. @param {Point} from @param {Point} to @param {number} lane @returns {Course} */
function backward(from, to, lane) {
  const { x1, y1, x2, y2 } = ends(from, to);
  const d = `M${x1} ${y1}h10q8 0 8 8V${lane - 8}q0 8 -8 8H${x2 - 10}q-8 0 -8 -8V${y2 + 8}q0 -8 8 -8h10`;
  return { d, label: { x: (x1 + x2) / 2, y: lane + 4 }, anchor: 'middle' };
}

/** @param {string} text @param {number} most */
function clip(text, most) {
  const letters = [...visible(text)];
  return letters.length > most ? `${letters.slice(0, most - 1).join('')}…` : letters.join('');
}

/** @param {Edge[]} parallel @param {Course} course @param {Point} to */
function line(parallel, { d, label, anchor }, to) {
  const [{ kind, routing_key: key }] = parallel;
  const more = parallel.length > 1 ? ` +${parallel.length - 1}` : '';
  const text = { dead_letter: 'dead letters', alternate: 'alternate' }[kind] ?? clip(key ?? '', 15 - more.length) + more;
  return h('g.edge', { class: kind },
    h('title', parallel.map((edge) => visible(edge.routing_key ?? text)).join('\n')),
    h('path.line', { d }), h('path.head', { d: `M${to.x} ${to.y + boxHeight / 2}l-7 -3.5v7z` }),
    h('text', { ...label, 'text-anchor': anchor }, text));
}

/** @param {string} vhost @param {Vertex} node @param {Point} point @param {boolean} isFocus */
function box(vhost, node, { x, y }, isFocus) {
  const isQueue = node.kind === 'queue';
  const title = exchangeTitle(node.name);
  const kind = isQueue ? `${node.type === 'stream' ? 'stream' : 'queue'} · ${compact(node.messages ?? 0)}` : node.type;
  const caption = (node.missing ? 'does not exist' : kind) + (node.more > 0 ? ` · ${compact(node.more)} more` : '');
  const target = href([`${node.kind}s`, vhost, exchangeSegment(node.name), 'routing']);
  return h(node.missing ? 'g.missing' : 'a', { key: node.id, class: isFocus && 'focus', href: !node.missing && target, transform: `translate(${x} ${y})` },
    h('title', `${node.kind} ${visible(title)}`),
    h('rect', { width: boxWidth, height: boxHeight, rx: isQueue ? 5 : boxHeight / 2 }),
    h('text', { x: boxWidth / 2, y: 19, 'text-anchor': 'middle' }, clip(title, 20)),
    h('text.caption', { x: boxWidth / 2, y: 34, 'text-anchor': 'middle' }, clip(caption, 26)));
}
