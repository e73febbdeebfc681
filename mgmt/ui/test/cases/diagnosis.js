import assert from 'node:assert/strict';
import { bodiesOf, eventually, numbered, path, scenario, send, shows } from '../harness.js';

scenario('job: why is this queue growing?', async ({ main, connect, open, follow, card }) => {
  const channel = await connect('checkout');
  await channel.assertQueue('backlog');
  const load = setInterval(() => channel.sendToQueue('backlog', Buffer.from('order')), 50);
  try {
    await open('');
    await follow('backlog', card('Needs attention'));
    await shows(card('Diagnosis'), /grows by/, /no consumer/);
    await shows(card('Publishers'), 'checkout');
    await shows(main, /Oldest message \d/);
    const worker = await connect('worker');
    await worker.prefetch(2);
    await worker.consume('backlog', () => {});
    await shows(card('Diagnosis'), /prefetch limit/);
  } finally {
    clearInterval(load);
  }
});

scenario('job: find the stuck consumer, and take back what it holds', async ({ main, dialog, vhost, connect, open, press, finish, card, row }) => {
  const [stuck, healthy] = [await connect('hung-app'), await connect('good-app')];
  await stuck.assertQueue('jobs');
  await stuck.prefetch(3);
  await send(stuck, 'jobs', numbered('job-', 4));
  await stuck.consume('jobs', () => {}, { consumerTag: 'hung' });
  const done = [];
  await healthy.consume('jobs', (message) => done.push(message) && healthy.ack(message), { consumerTag: 'good' });

  await open(path`queues/${vhost}/jobs`);
  await main.getByLabel('Stuck after').selectOption('1000');
  const hung = row('hung-app', card('Consumers'));
  await shows(hung, 'stuck', '3 of 3', 'never');
  await shows(row('good-app', card('Consumers')), 'idle');
  await press('Take back', hung);
  await shows(dialog, '3 messages', 'processed twice');
  await finish('Take back messages');
  await eventually(() => assert.deepEqual(bodiesOf(done), ['job-3', 'job-0', 'job-1', 'job-2']));
  await shows(hung, 'paused');
  await press('Resume', hung);
  await eventually(async () => assert.doesNotMatch(await hung.innerText(), /paused/));
});

scenario('taking back says what has outlived its TTL', async ({ dialog, vhost, connect, open, press, finish, card, row, queue }) => {
  const channel = await connect('hung-app');
  await channel.assertQueue('jobs');
  await channel.consume('jobs', () => {});
  await send(channel, 'jobs', ['brief', 'brief'], { expiration: '1' });
  await send(channel, 'jobs', ['lasting']);
  await open(path`queues/${vhost}/jobs`);
  await press('Take back', row('hung-app', card('Consumers')));
  await shows(dialog, '2 messages will be destroyed at once');
  await finish('Take back messages');
  assert.equal((await queue('jobs')).messages_ready, 1);
});

scenario('job: why was it not routed?', async ({ page, main, connect, open, follow, press, card, row, queue }) => {
  const channel = await connect('till');
  await channel.assertExchange('payments', 'direct');
  await channel.assertQueue('captures');
  await channel.bindQueue('captures', 'payments', 'capture');
  channel.publish('payments', 'Capture', Buffer.from('lost'));
  await channel.waitForConfirms();

  await open('');
  const miss = row('Capture', card('Recent unroutable keys'));
  await shows(miss, 'payments', 'till');
  await follow('Explain', miss);
  await shows(row('captures'), 'near miss', 'only in case');
  await main.getByLabel('Routing key').fill('capture');
  await shows(card('Outcome'), 'Reaches captures');

  await main.getByLabel('Routing key').fill('other');
  await shows(card('Outcome'), 'no queue');
  await press('Add a header');
  await main.getByLabel('Type').selectOption('json');
  await main.getByLabel('Key', { exact: true }).fill('CC');
  await main.getByLabel('Value').fill('["capture"]');
  await shows(card('Outcome'), 'Reaches captures');
  await page.reload();
  await shows(card('Outcome'), 'Reaches captures');
  assert.equal((await queue('captures')).messages, 0);
});

scenario('the picture shows bindings and dead-letter paths, and leads on', async ({ main, vhost, connect, open, card }) => {
  const channel = await connect('setup');
  await channel.assertExchange('in', 'topic');
  await channel.assertExchange('retry', 'fanout');
  await channel.assertQueue('work', { deadLetterExchange: 'retry' });
  await channel.assertQueue('wait', { deadLetterExchange: 'in' });
  await channel.assertQueue('orphan', { deadLetterExchange: 'mistyped' });
  for (const [name, exchange, key] of [['work', 'in', 'job.*'], ['orphan', 'in', '#'], ['wait', 'retry', '']]) await channel.bindQueue(name, exchange, key);
  await open(path`exchanges/${vhost}/in/routing`);
  await shows(card('Routes'), 'job.*', 'wait', 'mistyped does not exist');
  assert.equal(await card('Routes').locator('.edge.dead_letter').count(), 3);
  await card('Routes').getByRole('link', { name: 'queue work' }).click();
  await shows(main.locator('h1'), 'work');
});

scenario('the overview lists channel errors', async ({ connect, open, card, row }) => {
  await assert.rejects((await connect('reports')).checkQueue('no-such-queue'));
  await open('');
  await shows(row('no-such-queue', card('Recent channel errors')), '404', 'queue.declare', 'reports');
});
