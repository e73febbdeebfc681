import { h, redraw } from '../lib/dom.js';
import { logIn, session } from '../lib/session.js';
import { field, input } from '../parts/form.js';
import { failure, notice } from '../parts/layout.js';

const form = { username: '', password: '', busy: false, error: /** @type {unknown} */ (undefined) };

/** @param {Event} event */
async function submit(event) {
  event.preventDefault();
  if (form.busy) return;
  Object.assign(form, { busy: true, error: undefined });
  try {
    await logIn(form.username, form.password);
  } catch (error) {
    form.error = error;
  }
  Object.assign(form, { busy: false, password: '' });
  redraw();
}

export function loginPage() {
  document.title = 'Log in · Leveret';
  return h('main.login', h('form.card', { onsubmit: submit },
    h('h1.brand', h('img', { src: 'ui/icon.svg', alt: '' }), 'Leveret'),
    session.expired && notice('info', 'Your session has ended. Log in to go on.'),
    field('Username', input(form, 'username', {
      name: 'username', autocomplete: 'username', required: true, oncreate: (/** @type {HTMLElement} */ element) => element.focus(),
    })),
    field('Password', input(form, 'password', { name: 'password', type: 'password', autocomplete: 'current-password' })),
    form.error !== undefined && failure(form.error),
    h('button.button.primary', { type: 'submit', 'aria-busy': form.busy }, 'Log in')));
}
