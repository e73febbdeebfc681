import assert from 'node:assert/strict';
import { drain, eventually, numbered, path, scenario, send, shows } from '../harness.js';

scenario('declare, bind, publish and unbind', async ({ api, main, dialog, vhost, connect, open, follow, press, fill, finish, queue, row }) => {
  await open('queues');
  await press('New queue');
  await fill({ Name: 'orders', Vhost: vhost, Type: 'quorum', 'Add an argument': 'x-max-length', 'Most messages': '12' });
  await finish('Create queue');
  await shows(main.locator('h1'), 'orders');
  await shows(main, /Leader leveret@/, /Members leveret@\S+ online/);
  assert.deepEqual((await queue('orders')).arguments, { 'x-max-length': 12, 'x-queue-type': 'quorum' });

  await open('exchanges');
  await press('New exchange');
  await fill({ Name: 'shop', Vhost: vhost, Type: 'topic' });
  await finish('Create exchange');
  await follow('Routing');
  await press('Add binding', main.getByRole('region', { name: 'Bindings from' }));
  await fill({ To: 'orders', 'Routing key': 'order.#' });
  await finish('Bind');

  await press('Publish');
  await press('Add a header', dialog);
  await fill({ 'Routing key': 'order.paid', Body: 'héllo', Key: 'tenant', Value: '7', 'Type$': 'number', 'Add a property': 'message_id', message_id: 'm-1' });
  await press('Publish', dialog);
  await shows(dialog, 'Published.');
  await fill({ 'Routing key': 'refund' });
  await press('Publish', dialog);
  await shows(dialog, 'It reached no queue.');
  await finish('Close');
  const published = (await drain(await connect('check'), 'orders')).map(({ content, properties: p }) => [String(content), p.headers, p.messageId, p.deliveryMode]);
  assert.deepEqual(published, [['héllo', { tenant: 7 }, 'm-1', 2]]);

  await press('Unbind', row('order.#'));
  await finish('Remove binding');
  assert.deepEqual(await api('GET', path`exchanges/${vhost}/shop/bindings/source`), []);
});

scenario('get, purge and delete say what they destroy', async ({ api, main, dialog, vhost, connect, open, press, fill, finish, queue, allowFailure }) => {
  const channel = await connect('setup');
  await channel.assertQueue('work');
  await channel.assertExchange('source', 'fanout');
  await channel.bindQueue('work', 'source', '');
  await send(channel, 'work', numbered('job-', 5));
  allowFailure(/\/(work|source)\b.* 404$/); // a refresh can cross the deletion

  await open(path`exchanges/${vhost}/source`);
  await press('Delete');
  await shows(dialog, 'source and 1 binding');
  await finish('Delete exchange');
  assert.equal(await api('GET', path`exchanges/${vhost}/source`), null);

  await open(path`queues/${vhost}/work`);
  await press('Get');
  await fill({ 'How many': '2', 'Acknowledge them': true });
  await press('Get and remove', dialog);
  await shows(dialog, 'job-0', 'job-1');
  await finish('Close');

  await press('Purge');
  await shows(dialog, 'destroys the 3 messages');
  await dialog.page().keyboard.press('Enter');
  await dialog.waitFor({ state: 'detached' });
  assert.equal((await queue('work')).messages, 3, 'Enter alone must cancel');
  await press('Purge');
  await finish('Purge queue');
  assert.equal((await queue('work')).messages, 0);

  await send(channel, 'work', ['late']);
  await press('Delete');
  await shows(dialog, 'its 1 message');
  await finish('Delete queue');
  await shows(main.locator('h1'), 'Queues');
  assert.equal(await queue('work'), null);
});

scenario('a list is filtered, sorted and paged, and its address keeps that', async ({ api, page, main, vhost, connect, open, press }) => {
  await api('POST', path`definitions/${vhost}`, { queues: numbered('q', 120).map((name) => ({ name, durable: true, auto_delete: false, arguments: {} })) });
  await send(await connect('setup'), 'q77', ['one', 'two']);
  const firstIs = (name) => shows(main.locator('tbody tr a').first(), new RegExp(`^${name}$`));
  await open('queues');
  await page.getByLabel('Vhost shown').selectOption(vhost);
  await shows(main, '1–50 of 120');
  await press('Last page');
  await shows(main, '101–120 of 120');
  await press('Ready');
  await firstIs('q77');
  await press('Regular expression');
  await page.keyboard.press('/');
  await page.keyboard.type('^q7.$');
  await shows(main, '10 of 120 queues');
  await page.reload();
  await shows(main, '10 of 120 queues');
  await firstIs('q77');
  await main.getByRole('searchbox').fill('absent');
  await shows(main, 'No queue matches');
});

scenario('from a connection to its consumer, and closing it', async ({ main, dialog, connect, open, follow, press, fill, finish, card, allowFailure }) => {
  await connect('bystander');
  const channel = await connect('billing');
  await channel.assertQueue('invoices');
  await channel.prefetch(3);
  await send(channel, 'invoices', numbered('i', 5));
  await channel.consume('invoices', () => {}, { consumerTag: 'worker' });

  await open('connections?q=billing');
  await shows(main, '1 of 2 connections');
  await follow('billing');
  await shows(card('Client properties'), 'amqplib');
  await card('Channels').getByRole('link').click();
  await shows(main, 'Unacked 3 Prefetch 3');
  await follow('worker');
  await shows(main, 'It holds 3 messages');
  await follow('billing');

  allowFailure(/connections\/.* 404$/); // a refresh can cross the closing
  await press('Close connection');
  await shows(dialog, 'billing and its 1 channel');
  await fill({ Reason: 'déploiement ✓' });
  const [cause] = await Promise.all([new Promise((resolve) => channel.client.once('close', resolve)), finish('Close connection')]);
  assert.match(cause.message, /déploiement ✓/);
});

scenario('the overview charts traffic, and shows an alarm', async ({ api, page, main, connect, open, press, fill, finish, card }) => {
  const channel = await connect('load');
  await channel.assertQueue('pile');
  await send(channel, 'pile', numbered('m', 1234));
  await open('');
  await shows(card('Queued messages'), 'Ready 1,234');
  await eventually(async () => {
    const heights = (await card('Queued messages').locator('.series-0 polyline').getAttribute('points')).split(' ').map((point) => Number(point.split(',')[1]));
    assert.equal(heights.at(-1), 38.3, '1,234 of 2,000');
  });

  const [node] = await api('GET', 'nodes');
  await card('Nodes').getByRole('link').click();
  await press('Change alarms');
  await fill({ 'Memory limit': '1' });
  try {
    await finish('Save');
    await shows(main, 'memory alarm');
    await page.getByRole('link', { name: 'Overview' }).click();
    await shows(card('Needs attention'), /memory/i);
  } finally {
    await api('PUT', path`nodes/${node.name}/limits`, { mem_limit: node.mem_limit });
    await eventually(async () => assert.equal((await api('GET', 'nodes'))[0].mem_alarm, false));
  }
});

scenario('delayed messages and dropped duplicates are counted', async ({ api, main, dialog, vhost, connect, open, follow, press, finish }) => {
  const channel = await connect('setup');
  await channel.assertQueue('once', { arguments: { 'x-message-deduplication': true } });
  await send(channel, 'once', ['a', 'a', 'a'], { headers: { 'x-deduplication-header': 'key' } });
  await open(path`queues/${vhost}/once`);
  await shows(main, 'Duplicates dropped 2', 'Keys remembered 1');

  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  await channel.bindQueue('once', 'later', '');
  channel.publish('later', '', Buffer.from('remind me'), { headers: { 'x-delay': 5_400_000 } });
  await channel.waitForConfirms();
  await open(path`exchanges/${vhost}/later`);
  await shows(main.locator('.figures'), 'Delayed 1');
  await follow('Delayed');
  await shows(main, /remind me due in 1 h \d+ min/);
  await press('Purge');
  await shows(dialog, '1 delayed message');
  await finish('Purge exchange');
  await shows(main, 'There are no messages here');
  assert.equal((await api('GET', path`exchanges/${vhost}/later`)).messages_delayed, 0);
});

scenario('a stream is browsed, and a kept offset shows its lag and is reset', async ({ main, vhost, connect, open, follow, press, fill, finish, card }) => {
  const channel = await connect('reader');
  await channel.assertQueue('log', { arguments: { 'x-queue-type': 'stream' } });
  await send(channel, 'log', numbered('entry-', 10));
  await channel.prefetch(100);
  const read = (handle) => channel.consume('log', handle, { consumerTag: 'audit', arguments: { 'x-stream-offset': 'first', 'x-stream-automatic-offset-tracking': true } });
  await read((message) => message.properties.headers['x-stream-offset'] < 6 && channel.ack(message));

  await open(path`queues/${vhost}/log`);
  await shows(card('Kept offsets'), 'audit 6 4 1');
  await channel.cancel('audit');
  await press('Reset');
  await fill({ 'Go on from': 'offset', Offset: '2' });
  await finish('Reset offset');
  await shows(card('Kept offsets'), 'audit 2 8 0');
  assert.equal(String((await new Promise(read)).content), 'entry-2');

  await follow('Messages');
  await main.getByLabel('From offset').fill('8');
  await press('Search');
  await shows(card('Messages'), /Choose this page Download the rest 8 · log entry-8/, '2 of 10 messages');
});
