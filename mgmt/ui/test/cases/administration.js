import assert from 'node:assert/strict';
import { eventually, numbered, path, scenario, send, shows } from '../harness.js';

scenario('a user, with permissions and a limit', async ({ api, dialog, vhost, connect, open, press, fill, finish, card, allowFailure }) => {
  await open('users');
  await press('New user');
  await fill({ Name: 'guest', 'Password$': 'secret', 'Password again': 'secret', monitoring: true });
  await press('Create user', dialog);
  await shows(dialog, 'There is a user of this name already.');
  await fill({ Name: 'ann' });
  await finish('Create user');
  await press('Set permission');
  await fill({ Vhost: vhost, Configure: '^ann\\.' });
  await finish('Save');
  await press('Set topic permission');
  await fill({ Vhost: vhost, 'Topic exchange': 'amq.topic', Write: '^eu\\.' });
  await finish('Save');
  await press('Set limit');
  await fill({ Limit: 'max-channels', Value: '9' });
  await finish('Save');
  await shows(card('User limits'), 'max-channels 9');
  await press('Edit user');
  await fill({ policymaker: true });
  await finish('Save');

  await connect('ann', { username: 'ann', password: 'secret' });
  const { tags, limits } = await api('GET', 'users/ann');
  assert.deepEqual([tags.sort(), limits], [['monitoring', 'policymaker'], { 'max-channels': 9 }]);
  assert.deepEqual(await api('GET', 'users/ann/permissions'), [{ user: 'ann', vhost, configure: '^ann\\.', write: '.*', read: '.*' }]);
  assert.deepEqual(await api('GET', 'users/ann/topic-permissions'), [{ user: 'ann', vhost, exchange: 'amq.topic', write: '^eu\\.', read: '.*' }]);

  await press('Revoke', card('Topic permissions'));
  await finish('Revoke topic permission');
  await press('Revoke', card('Permissions'));
  await finish('Revoke permission');
  await assert.rejects(connect('ann', { username: 'ann', password: 'secret' }));
  assert.deepEqual(await api('GET', 'users/ann/topic-permissions'), []);
  allowFailure(/\/ann\b.* 404$/); // a refresh can cross the deletion
  await press('Delete');
  await finish('Delete user');
  assert.equal(await api('GET', 'users/ann'), null);
});

scenario('a vhost, with a limit, is deleted only by its name', async ({ api, dialog, open, follow, press, fill, finish, row, allowFailure }) => {
  await open('vhosts');
  await press('New vhost');
  await fill({ Name: 'eu/shop', Description: 'Europe', 'Default queue type': 'quorum' });
  await finish('Create vhost');
  await press('Set limit');
  await fill({ Limit: 'max-queues', Value: '5' });
  await finish('Save');
  await api('PUT', path`queues/${'eu/shop'}/orders`, { durable: true });
  assert.equal((await api('GET', path`queues/${'eu/shop'}/orders`)).type, 'quorum');

  await open('limits');
  await shows(row('eu/shop'), 'max-queues 5');
  await follow('eu/shop');
  await press('Remove', row('max-queues'));
  await finish('Remove limit');
  assert.deepEqual(await api('GET', path`vhost-limits/${'eu/shop'}`), []);

  allowFailure(/eu%2Fshop.* 404$/); // a refresh can cross the deletion
  await press('Delete');
  await shows(dialog, '1 queue with 0 messages');
  assert.ok(await dialog.getByRole('button', { name: 'Delete vhost' }).isDisabled());
  await fill({ 'Type its name': 'eu/shop' });
  await finish('Delete vhost');
  assert.equal(await api('GET', path`vhosts/${'eu/shop'}`), null);
});

scenario('job: change a TTL in place', async ({ api, dialog, vhost, connect, open, press, fill, finish, row, queue }) => {
  await (await connect('setup')).assertQueue('sessions', { arguments: { 'x-message-ttl': 30_000 } });
  await api('PUT', path`policies/${vhost}/longer`, { pattern: '', definition: { 'message-ttl': 120_000, 'max-length': 1000 } });
  await open(path`queues/${vhost}/sessions/settings`);
  await shows(row('Message TTL'), '30 s argument');
  await shows(row('Most messages'), '1,000 policy longer');
  await press('Edit Message TTL');
  await fill({ 'Message TTL': '300000' });
  await shows(dialog, '5 min');
  await finish('Save');
  await shows(row('Message TTL'), '5 min edit');
  assert.deepEqual((await queue('sessions')).settings['message-ttl'], { value: 300_000, source: 'edit' });
  await press('Remove Message TTL');
  await finish('Remove setting');
  await shows(row('Message TTL'), '2 min policy longer');

  for (const payload of ['a', 'b', 'c']) await api('POST', path`exchanges/${vhost}/amq.default/publish`, { routing_key: 'sessions', payload, payload_encoding: 'string' });
  await press('Edit Most messages');
  await fill({ 'Most messages': '1' });
  await shows(dialog, '2 messages will be destroyed at once');
});

scenario('a policy is previewed before it is saved or deleted', async ({ api, dialog, vhost, connect, open, press, fill, finish, row, queue }) => {
  await (await connect('setup')).assertQueue('orders');
  await api('PUT', path`policies/${vhost}/limits`, { pattern: '', 'apply-to': 'queues', definition: { 'max-length': 1000 } });
  await open('policies');
  await press('New policy');
  await fill({ Name: 'expiry', Vhost: vhost, Pattern: '^ord', Priority: '5', 'Add a setting': 'message-ttl', 'Message TTL': '60000' });
  await shows(row('orders', dialog), 'limits → expiry', 'max-length 1,000 (policy) → lost', 'message-ttl unset → 1 min');
  assert.equal((await queue('orders')).policy, 'limits');
  await finish('Save policy');
  assert.deepEqual((await queue('orders')).effective_policy_definition, { 'message-ttl': 60_000 });
  await press('Delete', row('expiry'));
  await shows(row('orders', dialog), 'expiry → limits');
  await finish('Delete policy');
  assert.equal((await queue('orders')).policy, 'limits');
});

scenario('what a change would destroy is counted first', async ({ api, dialog, vhost, connect, open, press, fill, finish, row, queue }) => {
  const channel = await connect('setup');
  await channel.assertQueue('orders', { deadLetterExchange: 'absent' });
  await send(channel, 'orders', numbered('m', 10));
  await open('policies');
  await press('New policy');
  await fill({ Name: 'short', Vhost: vhost, Pattern: '^ord', 'Add a setting': 'max-length', 'Most messages': '8' });
  await shows(dialog, '2 messages will be destroyed at once. The dead-letter exchange "absent" does not exist.');
  await finish('Save policy');
  assert.equal((await queue('orders')).messages, 8);

  await api('PATCH', path`queues/${vhost}/orders`, { arguments: { 'x-max-length': 100 } });
  await send(channel, 'orders', numbered('n', 5));
  await open(path`queues/${vhost}/orders/settings`);
  await shows(row('Most messages'), '100 edit');
  await press('Remove Most messages');
  await shows(dialog, '5 messages will be destroyed at once');
  await finish('Remove setting');
  assert.equal((await queue('orders')).messages, 8);
});

scenario('an import keeps to its difference, and its links arrive paused', async ({ api, main, dialog, vhost, connect, open, press, fill, finish, card, queue, allowFailure }) => {
  const channel = await connect('setup');
  for (const name of ['kept', 'from']) await channel.assertQueue(name);
  await send(channel, 'from', ['waits']);
  const uri = path`amqp:///${vhost}`;
  const shovel = (name) => ({ component: 'shovel', name, value: { 'src-uri': uri, 'src-queue': 'from', 'dest-uri': uri, 'dest-queue': 'to' } });
  const choose = (definitions) => main.getByLabel('Definitions file').setInputFiles({ name: 'd.json', mimeType: 'application/json', buffer: Buffer.from(JSON.stringify(definitions)) });
  const queues = ['kept', 'to'].map((name) => ({ name, durable: true }));
  await open('definitions');
  await card('Import').getByLabel('Into').selectOption(vhost);
  await choose({ queues, parameters: [shovel('first')] });
  await press('Import 2 changes');
  await channel.deleteQueue('kept');
  allowFailure(/expect=[\w-]+ 409$/);
  await finish('Import');
  await shows(main, 'Nothing was imported', 'add queue "kept"');
  assert.equal(await queue('to'), null);

  await press('Import 3 changes');
  await finish('Import');
  await shows(card('Notices'), 'is paused until it is resumed');
  assert.equal((await api('GET', path`parameters/shovel/${vhost}/first`)).paused, true);
  assert.equal((await queue('from')).messages, 1);

  await choose({ parameters: [shovel('second')] });
  await press('Import 1 change');
  await fill({ 'Start new shovels': true });
  await press('Import', dialog);
  await eventually(async () => assert.equal((await queue('to')).messages, 1));
});

scenario('job: export, and see the difference before an import', async ({ main, vhost, connect, open, press, finish, card, queue, download, allowFailure }) => {
  await (await connect('setup')).assertQueue('kept');
  await open('definitions');
  await card('Export').getByLabel('Scope').selectOption(vhost);
  const exported = JSON.parse(await download(() => press('Download definitions')));
  assert.deepEqual(exported.queues.map((one) => one.name), ['kept']);

  const choose = (definitions) => main.getByLabel('Definitions file').setInputFiles({ name: 'd.json', mimeType: 'application/json', buffer: Buffer.from(JSON.stringify(definitions)) });
  await card('Import').getByLabel('Into').selectOption(vhost);
  await choose(exported);
  await shows(main, 'The file changes nothing.');
  exported.queues.push({ ...exported.queues[0], name: 'added' });
  allowFailure(/dry_run=true 400$/);
  await choose({ ...exported, bindings: [{ source: 'amq.direct', destination: 'lost', destination_type: 'queue', routing_key: '', arguments: {} }] });
  await shows(main.getByRole('alert'), "no queue 'lost'");
  await choose({ ...exported, policies: [{ name: 'mirror', pattern: 'kept', definition: { 'ha-mode': 'all', 'max-length': 9 } }] });
  await shows(card('What would change'), 'add queue "added"', 'add policy "mirror"');
  await shows(main, 'ha-*', 'max-length unset → 9');
  assert.equal(await queue('added'), null);
  await press('Import 2 changes');
  await finish('Import');
  assert.equal((await queue('added')).name, 'added');
});

scenario('a deletion counts messages in every state, as they are now', async ({ api, dialog, vhost, connect, open, press }) => {
  const channel = await connect('setup');
  await channel.assertQueue('poisoned', { arguments: { 'x-queue-type': 'quorum' } });
  channel.sendToQueue('poisoned', Buffer.from('parked'));
  await channel.consume('poisoned', (message) => channel.reject(message, true));
  await eventually(async () => assert.equal((await api('GET', path`queues/${vhost}/poisoned`)).messages_parked, 1));
  await channel.assertExchange('later', 'x-delayed-message', { arguments: { 'x-delayed-type': 'fanout' } });
  const delay = () => channel.publish('later', '', Buffer.from('waits'), { headers: { 'x-delay': 3_600_000 } });
  delay();
  await open(path`exchanges/${vhost}/later`);
  await press('Purge');
  await shows(dialog, 'the 1 delayed message ');
  delay();
  await shows(dialog, 'the 2 delayed messages');
  await open(path`vhosts/${vhost}`);
  await press('Delete');
  await shows(dialog, '1 queue with 3 messages');
});
