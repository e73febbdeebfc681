// The one dialog that can be open, and the notes that say what was done.

import { ApiError } from '../lib/api.js';
import { focusFirst, h, redraw } from '../lib/dom.js';
import { visible } from '../lib/format.js';
import { refresh } from '../lib/live.js';
import { explain } from '../lib/session.js';
import { icon } from './icons.js';
import { button, failure } from './layout.js';

/** @import { Child } from '../lib/dom.js' */

/**
 * @typedef {object} Dialog
 * @property {string} title
 * @property {() => Child} body
 * @property {string | (() => string)} [action] the main button's label; without it there is only Close
 * @property {() => Promise<string | void>} [submit] returns a note, and so closes the dialog; or nothing, to stay
 * @property {() => boolean} [ready]
 * @property {boolean | (() => boolean)} [danger]
 * @property {boolean} [wide]
 * @property {() => void} [onclose]
 */

/** @typedef {{ dialog: Dialog, id: number, busy: boolean, submitted?: boolean, error?: unknown, element?: HTMLDialogElement }} Open */

/** @type {Open | undefined} */
let open;
let lastID = 0;

/** @param {Dialog} dialog */
export function openDialog(dialog) {
  closeDialog();
  open = { dialog, id: ++lastID, busy: false };
  redraw();
}

export function closeDialog() {
  if (!open) return;
  open.element?.close(); // which hands the focus back
  open.dialog.onclose?.();
  open = undefined;
  redraw();
}

/** Asks before something is destroyed. @param {string} action @param {Dialog['body']} body @param {Dialog['submit']} submit */
export const confirmDanger = (action, body, submit) => openDialog({ title: `${action}?`, action, body, submit, danger: true });

/** @param {Open} state */
async function carryOut(state) {
  if (state.busy || state.dialog.ready?.() === false) return;
  Object.assign(state, { busy: true, error: undefined });
  try {
    const note = await state.dialog.submit?.();
    state.submitted = true;
    if (note) tell(note);
    if (note && open === state) closeDialog();
  } catch (error) {
    const inDoubt = error instanceof ApiError && error.status === 0 && error.unreachable;
    state.error = inDoubt ? new Error(`${error.message} The change may have been made all the same.`) : error;
    if (open !== state) tell(explain(state.error), 'critical');
  }
  state.busy = false;
  refresh();
}

/** A double click on Preview must not also confirm it. @param {MouseEvent} event */
const ignoreSecondClick = (event) => event.detail > 1 && event.preventDefault();

export function dialogView() {
  const state = open;
  if (!state) return null;
  const { title, body, action, ready, danger, wide } = state.dialog;
  const content = body();
  const label = typeof action === 'function' ? action() : action;
  const dangerous = typeof danger === 'function' ? danger() : danger;
  /** @param {HTMLDialogElement} element */
  const oncreate = (element) => {
    state.element = element;
    element.showModal();
    // Enter alone must not destroy anything.
    focusFirst(element, dangerous ? '.cancel' : 'input, select, textarea, .cancel');
  };
  /** @param {Event} event */
  const onsubmit = (event) => {
    event.preventDefault();
    void carryOut(state);
  };
  return h('dialog', { key: state.id, class: wide && 'wide', 'aria-labelledby': 'dialog-title', oncreate, onclose: () => open === state && closeDialog() },
    h('form', { onsubmit },
      h('h2', { id: 'dialog-title' }, title),
      h('div.dialog-body', content),
      state.error !== undefined && failure(state.error),
      h('footer.actions',
        button(label && !state.submitted ? 'Cancel' : 'Close', closeDialog, { class: 'cancel' }),
        label && h('button.button', {
          type: 'submit', class: dangerous ? 'destroy' : 'primary', 'aria-busy': state.busy, disabled: ready?.() === false, onclick: ignoreSecondClick,
        }, label))));
}

/** @type {{ text: string, tone: 'ok' | 'critical', id: number }[]} */
let notes = [];

/** @param {string} text @param {'ok' | 'critical'} [tone] */
export function tell(text, tone = 'ok') {
  const id = ++lastID;
  notes = [...notes.slice(-2), { text, tone, id }];
  setTimeout(() => {
    notes = notes.filter((note) => note.id !== id);
    redraw();
  }, tone === 'ok' ? 6000 : 15_000);
  redraw();
}

/** Does something that needs no dialog, and tells of a failure. @param {() => Promise<unknown>} work */
export async function attempt(work) {
  try {
    await work();
  } catch (error) {
    tell(explain(error), 'critical');
  }
  redraw();
}

export const notesView = () => h('div.notes', { role: 'status' },
  notes.map(({ text, tone, id }) => h('div.note', { key: id, class: tone }, icon(tone), visible(text))));
