import assert from 'node:assert/strict';
import { numbered, path, scenario, send, shows } from '../harness.js';

scenario('a refresh keeps scroll, focus and typed text', async ({ api, page, main, dialog, vhost, connect, open, press, row }) => {
  await api('POST', path`definitions/${vhost}`, { queues: numbered('q', 45).map((name) => ({ name, durable: true, auto_delete: false, arguments: {} })) });
  const channel = await connect('setup');
  await open('queues');
  await main.getByRole('link', { name: 'q9', exact: true }).focus();
  const place = () => page.evaluate(() => [scrollY, document.activeElement.textContent]);
  const before = await place();
  assert.ok(before[0] > 0);
  await send(channel, 'q9', numbered('m', 321));
  await shows(row('q9'), '321');
  assert.equal((await place())[1], 'q9');
  assert.ok(Math.abs((await place())[0] - before[0]) < 40);

  await press('New queue');
  await dialog.getByLabel('Name').fill('half typed');
  await page.keyboard.press('ArrowLeft');
  await send(channel, 'q9', ['more']);
  await shows(main, '322');
  await page.keyboard.type('!');
  assert.equal(await dialog.getByLabel('Name').inputValue(), 'half type!d');
  await page.keyboard.press('Escape');
  await dialog.waitFor({ state: 'detached' });
  assert.equal((await place())[1], 'New queue');
});

scenario('a lost connection keeps the last figures, says so, and recovers', async ({ page, main, vhost, connect, open, allowFailure }) => {
  const channel = await connect('setup');
  await channel.assertQueue('steady');
  await send(channel, 'steady', numbered('m', 7));
  await open(path`queues/${vhost}/steady`);
  await shows(main, 'Ready 7');
  allowFailure(/ERR_INTERNET_DISCONNECTED/);
  await page.context().setOffline(true);
  try {
    await shows(page.locator('.disconnected'), 'not answering');
    await send(channel, 'steady', ['more']);
    await shows(main, 'Ready 7');
  } finally {
    await page.context().setOffline(false);
  }
  await shows(main, 'Ready 8');
  await page.locator('.disconnected').waitFor({ state: 'detached' });
});

scenario('what is missing, empty or refused says so', async ({ page, main, dialog, vhost, open, press, fill, allowFailure }) => {
  allowFailure(/\/absent\b.* 40[04]$/);
  await open('queues');
  await page.getByLabel('Vhost shown').selectOption(vhost);
  await shows(main, 'There are no queues yet');
  await press('New queue');
  await fill({ Name: 'absent', 'Add an argument': 'x-max-priority', 'Highest priority': '999' });
  await press('Create queue', dialog);
  await shows(dialog.getByRole('alert'), 'x-max-priority');
  assert.equal(await dialog.getByLabel('Name').inputValue(), 'absent');
  await open(path`queues/${vhost}/absent`);
  await shows(main, 'There is no such queue');
});

scenario('the picture of routes opens on its subject at phone width', async ({ page, main, vhost, connect, open }) => {
  const channel = await connect('setup');
  await channel.assertQueue('last');
  await channel.bindExchange('amq.direct', 'amq.topic', '#');
  await channel.bindQueue('last', 'amq.direct', 'key');
  await page.setViewportSize({ width: 390, height: 800 });
  try {
    await open(path`queues/${vhost}/last/routing`);
    const { x, width } = await main.locator('.graph .focus').boundingBox();
    assert.ok(x >= 0 && x + width <= 390, `its box is at ${x}`);
  } finally {
    await page.setViewportSize({ width: 1280, height: 800 });
  }
});

scenario('the focus stays in a dialog when its button goes', async ({ page, dialog, vhost, connect, open, press, card }) => {
  const channel = await connect('setup');
  await channel.assertQueue('orders');
  await send(channel, 'orders', ['one']);
  await open(path`queues/${vhost}/orders/messages`);
  await press('Delete all');
  await dialog.getByRole('button', { name: 'Delete 1 message' }).press('Enter');
  await shows(card('Result'), 'was deleted');
  assert.equal(await page.evaluate(() => document.activeElement.textContent), 'Close');
  await page.keyboard.press('Enter');
  await dialog.waitFor({ state: 'detached' });
});

scenario('the theme follows the system until one is chosen', async ({ page }) => {
  const isDark = () => page.evaluate(() => new Promise((resolve) => requestAnimationFrame(() =>
    resolve(Number(getComputedStyle(document.documentElement).backgroundColor.match(/\d+/)[0]) < 128))));
  await page.emulateMedia({ colorScheme: 'dark' });
  assert.equal(await isDark(), true);
  await page.getByLabel('Theme').selectOption('light');
  await page.reload();
  await page.getByLabel('Theme').waitFor();
  assert.equal(await isDark(), false);
});
