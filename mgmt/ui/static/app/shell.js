// What surrounds every page: the navigation, the choice of vhost, and the state of the connection.

import { h } from '../lib/dom.js';
import { isDisconnected, refresh, watch } from '../lib/live.js';
import { here, href, setParams } from '../lib/location.js';
import { prefer, preference } from '../lib/preferences.js';
import { chosenVHost, logOut, vhostNames } from '../lib/session.js';
import { attempt } from '../parts/dialog.js';
import { chooser } from '../parts/form.js';
import { icon } from '../parts/icons.js';
import { button, name } from '../parts/layout.js';
import { currentPage, isOpen, sections } from './routes.js';

let menuOpen = false;

export function closeMenu() {
  menuOpen = false;
}

/** @param {import('../lib/session.js').Identity} user */
export function shell(user) {
  return h('div.shell', { class: menuOpen && 'menu-open' },
    button('Skip to the content', () => document.querySelector('main')?.focus(), { class: 'skip' }),
    h('aside.sidebar', brand(), h('div.menu', vhostChooser(), navigation(), footer(user))),
    h('main', { tabindex: -1 }, h('div.page', { key: here().segments.slice(0, 3).join('/') }, currentPage())),
    isDisconnected() && h('div.disconnected', { role: 'alert' },
      icon('warning'), 'The node is not answering, so these figures may be old. Trying again…'));
}

function brand() {
  /** @type {import('../lib/live.js').Resource<{ name: string }>} */
  const cluster = watch('cluster-name');
  return h('div.brand',
    h('img', { src: 'ui/icon.svg', alt: '' }),
    h('a', { href: href(['']) }, 'Leveret', h('small', { title: cluster.data?.name }, name(cluster.data?.name ?? '…'))),
    button(icon(menuOpen ? 'close' : 'menu'), () => { menuOpen = !menuOpen; }, { class: 'quiet menu-button', 'aria-label': 'Menu', 'aria-expanded': menuOpen }));
}

const vhostChooser = () => chooser(chosenVHost(), [['', 'All vhosts'], ...vhostNames() ?? []], (vhost) => {
  prefer('vhost', vhost);
  setParams({ page: null });
}, { 'aria-label': 'Vhost shown' });

function navigation() {
  const [current] = here().segments;
  const open = sections.filter(isOpen);
  return h('nav', { 'aria-label': 'Main' }, open.map((section, index) => [
    section.group !== open[index - 1]?.group && section.group !== '' && h('h2', section.group),
    h('a', { href: href([section.id]), 'aria-current': section.id === current && 'page' }, icon(section.icon), section.title),
  ]));
}

/** @param {import('../lib/session.js').Identity} user */
const footer = (user) => h('footer',
  chooser(preference('refresh'), [['2', 'Refresh every 2 s'], ['5', 'Refresh every 5 s'], ['30', 'Refresh every 30 s'], ['0', 'Refresh paused']], (seconds) => {
    prefer('refresh', seconds);
    refresh();
  }, { class: 'quiet', 'aria-label': 'Refresh' }),
  chooser(preference('theme'), [['auto', 'System theme'], ['light', 'Light theme'], ['dark', 'Dark theme']],
    (theme) => prefer('theme', theme), { class: 'quiet', 'aria-label': 'Theme' }),
  h('div.account', h('span', { title: user.tags.join(', ') }, name(user.name)), button('Log out', () => attempt(logOut), { class: 'small' })));
