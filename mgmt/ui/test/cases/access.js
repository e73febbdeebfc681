import assert from 'node:assert/strict';
import { logIn } from '../browser.js';
import { path, scenario, send, shows } from '../harness.js';

scenario('a login leads to the address asked for, and a logout ends the session', async ({ page, main, open, press, allowFailure }) => {
  allowFailure(/ 401$/);
  await open('exchanges');
  await page.getByLabel('Username').fill('guest');
  await page.getByLabel('Password').fill('wrong');
  await page.keyboard.press('Enter');
  await page.getByRole('alert').waitFor();
  await logIn(page, 'guest', 'guest');
  await shows(main, 'Exchanges', 'amq.topic');
  const [cookie] = await page.context().cookies();
  assert.deepEqual([cookie.httpOnly, cookie.sameSite], [true, 'Strict']);

  await page.reload();
  await shows(main, 'amq.topic');
  await press('Log out', page);
  await page.getByLabel('Username').waitFor();
  await page.context().addCookies([cookie]);
  await page.reload();
  await page.getByLabel('Username').waitFor();
}, { loggedOut: true });

scenario('a user with few rights sees their own, and is told what is refused', async ({ api, page, main, dialog, vhost, connect, open, follow, press, queue, allowFailure }) => {
  await api('PUT', 'users/reader', { password: 'secret', tags: 'management' });
  await api('PUT', path`permissions/${vhost}/reader`, { configure: '', write: '', read: '^open$' });
  await api('PUT', 'queues/%2F/elsewhere', { durable: true });
  const channel = await connect('somebody-else');
  for (const name of ['open', 'private']) {
    await channel.assertQueue(name);
    await send(channel, name, [`in ${name}`]);
  }
  await logIn(page, 'reader', 'secret');

  const sections = page.getByRole('navigation', { name: 'Main' }).getByRole('link');
  const titles = ['Overview', 'Queues', 'Exchanges', 'Policies', 'Connections', 'Channels', 'Consumers'];
  assert.deepEqual(await sections.allInnerTexts(), titles);
  for (const title of titles) {
    await follow(title, page);
    await shows(main.locator('h1'), title);
    await page.locator('.loading').first().waitFor({ state: 'detached' });
    assert.doesNotMatch(await main.innerText(), /elsewhere|somebody-else|New policy/);
  }
  await open('users');
  await shows(main, 'You may not see this');
  await open(path`queues/${vhost}/open`);
  await shows(main, 'Another user’s connection');
  await follow('Messages');
  await shows(main, 'in open');

  allowFailure(/ 401$/);
  await press('Delete');
  await press('Delete queue', dialog);
  await shows(dialog.getByRole('alert'), 'Not allowed', 'open');
  assert.equal((await queue('open')).messages, 1);
  await open(path`queues/${vhost}/private/messages`);
  await shows(main, 'You may not see this');

  await api('DELETE', 'users/reader');
  await shows(main, 'Your session has ended');
  await api('DELETE', 'queues/%2F/elsewhere');
}, { loggedOut: true });
