import assert from 'node:assert/strict';
import { gzipSync } from 'node:zlib';
import { bodiesOf, drain, eventually, numbered, path, scenario, send, shows } from '../harness.js';

const message = (main, text) => main.locator('.message').filter({ hasText: text });
const expand = (main, text) => message(main, text).locator('[aria-expanded]').click();

/** Rejects what it sends, from each of some queues, into the queue "dead". */
async function deadLetters(channel, bodiesByQueue) {
  await channel.assertQueue('dead', { arguments: { 'x-queue-type': 'quorum' } });
  let total = 0;
  for (const [name, bodies] of Object.entries(bodiesByQueue)) {
    await channel.assertQueue(name, { deadLetterExchange: '', deadLetterRoutingKey: 'dead' });
    await send(channel, name, bodies);
    for (let got; (got = await channel.get(name));) channel.reject(got, false);
    total += bodies.length;
    await eventually(async () => assert.equal((await channel.checkQueue('dead')).messageCount, total));
  }
}

scenario('job: look at a poison message, and delete it alone', async ({ main, dialog, vhost, connect, open, follow, press, finish, card, download }) => {
  const channel = await connect('setup');
  await channel.assertQueue('orders', { arguments: { 'x-queue-type': 'quorum', 'x-delivery-limit': 1 } });
  const poison = gzipSync('{"order":9007199254740993,"note":"poison"}');
  await send(channel, 'orders', numbered('fine-', 60));
  await send(channel, 'orders', [poison], { headers: { tenant: 'acme' } });
  await send(channel, 'orders', [[0, 255, 65, 66]]);

  await open(path`queues/${vhost}/orders/messages`);
  await shows(card('Messages'), 'fine-49', '50 of 62 messages');
  await press('Next page');
  await expand(main, '00 ff 41 42');
  await shows(card('Body'), '000000 00 ff 41 42 ··AB');
  await press('Previous page');
  await shows(card('Messages'), /fine-0 .* fine-49 /);
  await main.getByLabel('Order').selectOption('true');
  await shows(main.locator('.message').first(), '00 ff 41 42');
  await main.getByLabel('Header=value').fill('tenant=acme');
  await main.getByRole('searchbox').fill('poison');
  await press('Search');
  await shows(card('Messages'), '1 found in 62 of 62');
  await expand(main, 'poison');
  await shows(card('Body'), 'unpacked from gzip');
  assert.equal(await card('Body').locator('pre').innerText(), '{\n  "order": 9007199254740993,\n  "note": "poison"\n}');
  assert.deepEqual(await download(() => follow('Save')), poison);

  await message(main, 'poison').getByRole('checkbox').check();
  await press('Delete 1');
  await press('Delete 1 message', dialog);
  await shows(card('Result'), /1 message .* was deleted/);
  await finish('Close');
  await shows(main, 'No message matches');
  const rest = await drain(channel, 'orders');
  assert.deepEqual(bodiesOf(rest.slice(0, -1)), numbered('fine-', 60));
  assert.deepEqual([rest.length, rest.some((one) => one.fields.redelivered)], [61, false]);
});

scenario('job: replay a dead-letter queue', async ({ main, dialog, vhost, connect, open, press, finish, card, row, queue }) => {
  const channel = await connect('setup');
  await deadLetters(channel, { orders: ['order-1', 'order-2'], mail: ['mail-1'], gone: ['stray'] });
  await channel.deleteQueue('gone');

  await open(path`queues/${vhost}/dead/messages`);
  await expand(main, 'order-1');
  await shows(card('Dead-letter history'), /orders rejected .* 1 20\d\d-\d\d-\d\d \d\d:/);
  await press('Replay all');
  await shows(card('Preview'), /3 messages .* will be replayed/, '1 not replayed');
  await shows(row('gone', dialog), 'does not exist');
  assert.equal((await queue('dead')).messages, 4);
  await send(channel, 'mail', ['after the preview']);
  channel.reject(await channel.get('mail'), false);
  await eventually(async () => assert.equal((await queue('dead')).messages, 5));
  await press('Replay 3 messages', dialog);
  await shows(card('Result'), /3 messages .* were replayed/);
  await finish('Close');
  await shows(card('Recent repairs'), 'Replay done');
  for (const [name, bodies] of Object.entries({ orders: ['order-1', 'order-2'], mail: ['mail-1'], dead: ['stray', 'after the preview'] })) {
    assert.deepEqual(bodiesOf(await drain(channel, name)), bodies);
  }
});

scenario('a move refuses a mistyped target, and a slow one can be stopped', async ({ dialog, vhost, connect, open, press, fill, card, queue, allowFailure }) => {
  const channel = await connect('setup');
  await channel.assertQueue('from');
  await channel.assertQueue('parking');
  await send(channel, 'from', numbered('m', 1000));
  await open(path`queues/${vhost}/from/messages`);
  await press('Move all');
  await fill({ To: 'parkign', 'Messages a second': '2' });
  allowFailure(/move\?wait=1 404$/);
  await press('Preview', dialog);
  await shows(dialog.getByRole('alert'), 'parkign');
  assert.equal(await queue('parkign'), null);

  await fill({ To: 'parking' });
  await press('Preview', dialog);
  const secondClick = (button) => button.dispatchEvent(new MouseEvent('click', { detail: 2, cancelable: true }));
  assert.equal(await dialog.getByRole('button', { name: 'Move 1,000 messages' }).evaluate(secondClick), false, 'a double click on Preview must not confirm it');
  await press('Move 1,000 messages', dialog);
  await shows(card('Result'), /[1-9]\d* messages? .* moved so far/);
  await press('Stop', dialog);
  await shows(card('Result'), 'Stopped.');
  const [left, moved] = [(await queue('from')).messages, (await queue('parking')).messages];
  assert.ok(left > 0 && left + moved === 1000, `${left} left and ${moved} moved`);
  await shows(card('Result'), `Stopped. ${moved} message`);
});

scenario('held messages are shown as such, and matching ones are downloaded', async ({ main, dialog, vhost, connect, open, press, queue, download }) => {
  const channel = await connect('setup');
  await channel.assertQueue('mixed');
  await send(channel, 'mixed', ['red-1', 'blue-1', 'red-2']);
  await channel.get('mixed');
  await open(path`queues/${vhost}/mixed/messages?search=red`);
  await shows(message(main, 'red-1'), 'unacknowledged');
  await press('Download matching');
  const file = await download(() => press('Download 2 messages', dialog));
  assert.deepEqual(String(file).trim().split('\n').map((line) => JSON.parse(line).payload), ['red-1', 'red-2']);
  assert.equal((await queue('mixed')).messages, 3);
});

scenario('a search goes on over many answers, and can be stopped', async ({ page, main, vhost, connect, open, press, card }) => {
  const channel = await connect('setup');
  await channel.assertQueue('deep');
  await send(channel, 'deep', numbered('needle-', 4));
  // One message an answer stands for a queue so deep that each runs out of time. The third is held up.
  const gate = {};
  const held = new Promise((resolve) => { gate.open = resolve; });
  let asked = 0;
  await page.route('**/deep/messages?*', async (route) => {
    if (++asked === 3) await held;
    await route.continue({ url: route.request().url().replace(/count=\d+/, 'count=1') });
  });
  await open(path`queues/${vhost}/deep/messages?search=needle`);
  await shows(card('Messages'), 'Reading… 2 found');
  const [cancelled] = await Promise.all([page.waitForEvent('requestfailed', (request) => request.url().includes('/deep/messages')), press('Stop')]);
  assert.equal(cancelled.failure().errorText, 'net::ERR_ABORTED');
  gate.open();
  await press('Go on');
  await shows(card('Messages'), '4 found in 4 of 4');
  assert.deepEqual(await main.locator('.message code').allInnerTexts(), numbered('needle-', 4));
  await page.unrouteAll({ behavior: 'ignoreErrors' });
});

scenario('a deletion takes what its preview counted, though a consumer lets go of more', async ({ dialog, vhost, connect, open, press, card }) => {
  const channel = await connect('setup');
  await channel.assertQueue('jobs');
  await send(channel, 'jobs', numbered('m', 15));
  for (let held = 0; held < 10; held++) await channel.get('jobs');
  await open(path`queues/${vhost}/jobs/messages`);
  await press('Delete all');
  await shows(card('Preview'), /5 messages .* will be deleted/);
  channel.nackAll(true);
  await eventually(async () => assert.equal((await channel.checkQueue('jobs')).messageCount, 15));
  await press('Delete 5 messages', dialog);
  await shows(card('Result'), /^5 messages .* were deleted/);
  assert.deepEqual(bodiesOf(await drain(channel, 'jobs')), numbered('m', 10));
});

scenario('the bulk buttons keep to Skip, From offset and Newest first', async ({ dialog, vhost, connect, open, press, fill, finish, card, download }) => {
  const channel = await connect('setup');
  await channel.assertQueue('jobs');
  await channel.assertQueue('small', { maxLength: 2 });
  await channel.assertQueue('log', { arguments: { 'x-queue-type': 'stream' } });
  await send(channel, 'jobs', numbered('m', 10));
  await send(channel, 'log', numbered('m', 5));

  await open(path`queues/${vhost}/jobs/messages?from=2&newest=true`);
  await press('Move the rest');
  await fill({ To: 'small', 'At most': '3' });
  await press('Preview', dialog);
  await shows(dialog, 'but the newest 2', '1 not moved: the target is full');
  await press('Move 2 messages', dialog);
  await shows(card('Result'), 'were moved');
  await finish('Close');
  assert.deepEqual(bodiesOf(await drain(channel, 'small')), ['m5', 'm6']);
  assert.deepEqual(bodiesOf(await drain(channel, 'jobs')), ['m0', 'm1', 'm2', 'm3', 'm4', 'm7', 'm8', 'm9']);

  await open(path`queues/${vhost}/log/messages?from=3`);
  await press('Download the rest');
  const file = await download(() => press('Download 2 messages', dialog));
  assert.deepEqual(String(file).trim().split('\n').map((line) => JSON.parse(line).payload), ['m3', 'm4']);
});
