import { h, mount, redraw } from '../lib/dom.js';
import { refresh, tracking } from '../lib/live.js';
import { here } from '../lib/location.js';
import { preference } from '../lib/preferences.js';
import { session, watchIdentity } from '../lib/session.js';
import { closeDialog, dialogView, notesView } from '../parts/dialog.js';
import { loaded } from '../parts/layout.js';
import { loginPage } from './login.js';
import { closeMenu, shell } from './shell.js';

function view() {
  document.documentElement.dataset.theme = preference('theme');
  if (session.user || !session.checked) {
    const identity = watchIdentity();
    if (!session.checked) return h('div.login', loaded(identity, () => null));
  }
  if (session.user) return [shell(session.user), dialogView(), notesView()];
  closeDialog();
  return loginPage();
}

let shownPath = here().path;

addEventListener('hashchange', () => {
  closeDialog();
  closeMenu();
  if (shownPath !== here().path) {
    shownPath = here().path;
    refresh();
    scrollTo(0, 0);
    if (!document.activeElement?.closest('.tabs')) document.querySelector('main')?.focus({ preventScroll: true });
  }
  redraw();
});

addEventListener('keydown', (event) => {
  const typing = event.target instanceof Element && event.target.closest('input, textarea, select, dialog');
  const search = /** @type {HTMLElement | null} */ (document.querySelector('input[type=search]'));
  if (event.key === '/' && search && !typing && !event.ctrlKey && !event.metaKey) {
    event.preventDefault();
    search.focus();
  }
});

mount(/** @type {Element} */ (document.getElementById('app')), () => tracking(view));
