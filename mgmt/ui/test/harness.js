// Gives each case a vhost of its own and a page, and fails it on any console error.

import assert from 'node:assert/strict';
import { after, test } from 'node:test';
import { setTimeout as pause } from 'node:timers/promises';
import { path, startBroker } from './broker.js';
import { logIn, patience, startBrowser } from './browser.js';

export { path };

// The prefix makes every case show that no address is absolute.
const [broker, browser] = await Promise.all([startBroker({ prefix: '/mq', config: 'collect_statistics_interval = 500' }), startBrowser()]);
after(() => Promise.all([browser.close(), broker.stop()]));

/** Waits until an assertion holds. */
export async function eventually(check) {
  for (const deadline = Date.now() + patience; ; await pause(50)) {
    try {
      return await check();
    } catch (error) {
      if (Date.now() > deadline) throw error;
    }
  }
}

/** Waits until an element's text has each of some strings or patterns. */
export const shows = (locator, ...wanted) => eventually(async () => {
  const text = (await locator.innerText()).replace(/\s+/g, ' ');
  for (const one of wanted) assert.ok(typeof one === 'string' ? text.includes(one) : one.test(text), `${one} is not in: ${text}`);
});

async function newPage() {
  const context = await browser.newContext({ viewport: { width: 1280, height: 800 }, timezoneId: 'UTC', reducedMotion: 'reduce' });
  context.setDefaultTimeout(patience);
  const page = await context.newPage();
  const errors = [];
  // Before a login, the page learns that it needs one from a 401.
  page.on('console', (line) => line.type() === 'error' && !/whoami 401/.test(describe(line)) && errors.push(describe(line)));
  page.on('pageerror', (error) => errors.push(error.stack));
  page.on('dialog', (dialog) => errors.push(`a script opened ${dialog.type()}`) && dialog.dismiss());
  await page.goto(broker.url);
  return { page, errors };
}

/** Chromium logs each failed request, which becomes "URL STATUS". */
function describe(line) {
  const [, status] = /^Failed to load resource: .*?(\d{3}|net::\w+)/.exec(line.text()) ?? [];
  return status ? `${line.location().url} ${status}` : line.text();
}

let administrator;
let cases = 0;

/** With `loggedOut`, the page is a new browser's; otherwise it is the administrator's. */
export function scenario(title, run, { loggedOut = false } = {}) {
  test(title, async () => {
    if (!loggedOut && !administrator) {
      administrator = await newPage();
      await logIn(administrator.page, 'guest', 'guest');
      await administrator.page.getByLabel('Refresh').selectOption('2');
    }
    const { page, errors } = loggedOut ? await newPage() : administrator;
    const vhost = `case/${++cases}`;
    const allowed = [];
    await broker.api('PUT', path`vhosts/${vhost}`);
    try {
      await run({ ...tools(page, vhost), allowFailure: (pattern) => allowed.push(pattern) });
    } finally {
      if (loggedOut) await page.context().close();
      else await leave(page);
      await broker.disconnect();
      await broker.api('DELETE', path`vhosts/${vhost}`);
      // An error in the page is the likeliest cause of any other failure.
      assert.deepEqual(errors.splice(0).filter((error) => !allowed.some((pattern) => pattern.test(error))), []);
    }
  });
}

async function leave(page) {
  await page.goto(`${broker.url}#/nowhere`);
  await page.getByRole('heading', { name: 'Not found' }).waitFor();
  await page.getByLabel('Vhost shown').selectOption('');
}

function tools(page, vhost) {
  const dialog = page.getByRole('dialog');
  const main = page.locator('main');
  const press = (name, within = main) => within.getByRole('button', { name, exact: true }).click();
  return {
    broker, page, vhost, dialog, main, press,
    api: broker.api,
    connect: (name, login) => broker.connect(name, { vhost, ...login }),
    open: (address) => page.goto(`${broker.url}#/${address}`),
    follow: (name, within = main) => within.getByRole('link', { name, exact: true }).first().click(),
    card: (name) => page.getByRole('region', { name, exact: true }),
    row: (text, within = main) => within.getByRole('row').filter({ hasText: text }),
    queue: (name) => broker.api('GET', path`queues/${vhost}/${name}`),

    /** Sets the dialog's fields, by their labels. */
    async fill(values) {
      for (const [name, value] of Object.entries(values)) {
        const control = dialog.locator('input, select, textarea').and(dialog.getByLabel(new RegExp(`^${name}`))).first();
        if (await control.evaluate((element) => element.tagName === 'SELECT')) await control.selectOption(value);
        else if (typeof value === 'boolean') await control.setChecked(value);
        else await control.fill(value);
      }
    },

    /** Presses the dialog's button, and waits for it to close. */
    async finish(name) {
      await press(name, dialog);
      await dialog.waitFor({ state: 'detached' });
    },

    async download(start) {
      const [file] = await Promise.all([page.waitForEvent('download'), start()]);
      return Buffer.concat(await (await file.createReadStream()).toArray());
    },
  };
}

/** Publishes to a queue, and waits for the confirms. */
export function send(channel, queue, bodies, options) {
  for (const body of bodies) channel.sendToQueue(queue, Buffer.from(body), options);
  return channel.waitForConfirms();
}

export const numbered = (prefix, n) => Array.from({ length: n }, (_, i) => `${prefix}${i}`);

/** Empties a queue over AMQP, which is what a consumer would see. */
export async function drain(channel, queue) {
  const all = [];
  for (let message; (message = await channel.get(queue, { noAck: true }));) all.push(message);
  return all;
}

export const bodiesOf = (messages) => messages.map((message) => String(message.content));
