import assert from 'node:assert/strict';
import { logIn } from '../browser.js';
import { bodiesOf, drain, eventually, path, scenario, send, shows } from '../harness.js';

// Every URI here leads to the node under test.
const password = 'p@ss/w0rd$&';

async function linkUser({ api, broker }, vhost) {
  await api('PUT', 'users/linker', { password, tags: '' });
  await api('PUT', path`permissions/${vhost}/linker`, { configure: '.*', write: '.*', read: '.*' });
  const address = `${new URL(broker.amqpURL).host}/${encodeURIComponent(vhost)}`;
  return { address, uri: (secret = password) => `amqp://linker:${encodeURIComponent(secret)}@${address}` };
}

/** Looks at the fields' values too, which are not in the markup. */
async function assertNoPassword(page) {
  const values = await page.locator('input, textarea').evaluateAll((all) => all.map((field) => field.value));
  assert.doesNotMatch(await page.content() + values.join(), /w0rd/);
}

const holds = (queue, name, messages) => eventually(async () => assert.equal((await queue(name))?.messages, messages));

scenario('a shovel is added, repaired, paused, restarted and deleted', async (tools) => {
  const { api, page, main, dialog, vhost, connect, open, follow, press, fill, finish, row, queue, allowFailure } = tools;
  const { address, uri } = await linkUser(tools, vhost);
  const channel = await connect('setup');
  await channel.assertQueue('inbox');
  await send(channel, 'inbox', ['a', 'b']);
  await open('shovels');
  await shows(main, 'There is no shovel');
  await press('New shovel');
  await fill({ Name: 'mover', Vhost: vhost, 'Source name': 'inbox', 'Target URI': 'http://127.0.0.1', 'Target name': 'outbox' });
  allowFailure(/parameters.* 400$/);
  await press('Save shovel', dialog);
  await shows(dialog.getByRole('alert'), 'dest-uri');
  await fill({ 'Target URI': uri('wrong-w0rd') });
  await finish('Save shovel');
  await shows(row('mover'), 'inbox', 'outbox', address, 'cannot connect', 'password');
  await assertNoPassword(page);
  await open('');
  await shows(main, 'The shovel is down: cannot connect');
  await follow('mover');

  await press('Edit');
  await fill({ 'Target URI': uri() });
  await finish('Save shovel');
  await holds(queue, 'outbox', 2);
  await shows(row('mover'), 'running', (await api('GET', 'overview')).node);

  await press('Edit');
  await shows(dialog, 'The dots keep the stored password');
  await assertNoPassword(page);
  await fill({ 'Target URI': `${await dialog.getByLabel('Target URI').inputValue()}?heartbeat=7`, 'Add a setting': 'src-prefetch-count', Prefetch: '5' });
  await finish('Save shovel');
  assert.deepEqual((await api('GET', path`parameters/shovel/${vhost}/mover`)).value, {
    'src-uri': path`amqp:///${vhost}`, 'src-queue': 'inbox', 'dest-uri': `${uri()}?heartbeat=7`, 'dest-queue': 'outbox', 'src-prefetch-count': 5,
  });

  await press('Pause');
  await shows(row('mover'), 'paused', 'Resume');
  await send(channel, 'inbox', ['c']);
  assert.equal((await channel.checkQueue('inbox')).messageCount, 1);
  await press('Resume');
  await holds(queue, 'outbox', 3);
  const consumerChannel = async () => (await api('GET', path`consumers/${vhost}`))[0].channel_details.name;
  const before = await consumerChannel();
  await press('Restart');
  await eventually(async () => assert.notEqual(await consumerChannel(), before));
  assert.deepEqual(bodiesOf(await drain(channel, 'outbox')), ['a', 'b', 'c']);

  await press('Delete');
  await finish('Delete shovel');
  await shows(main, 'There is no shovel');
  assert.equal(await api('GET', path`parameters/shovel/${vhost}/mover`), null);
  await api('DELETE', 'users/linker');
});

scenario('deleting a shovel with a backlog says how many messages go, and needs that confirmed', async ({ api, dialog, main, vhost, connect, open, press, finish }) => {
  const [uri, parameter] = [path`amqp:///${vhost}`, path`parameters/shovel/${vhost}/tap`];
  await api('PUT', parameter, { value: { 'src-uri': uri, 'src-exchange': 'amq.fanout', 'dest-uri': uri, 'dest-queue': 'outbox' } });
  await open('shovels');
  await shows(main, 'running');
  await press('Pause');
  await shows(main, 'paused');
  const channel = await connect('setup');
  for (const body of ['a', 'b', 'c']) channel.publish('amq.fanout', '', Buffer.from(body));
  await eventually(async () => assert.equal((await api('GET', `${parameter}/backlog`)).messages, 3));
  await press('Delete');
  await shows(dialog, '3 messages will be deleted');
  assert.ok(await dialog.getByRole('button', { name: 'Delete shovel' }).isDisabled());
  await dialog.getByLabel('Delete these messages').check();
  await finish('Delete shovel');
  await shows(main, 'There is no shovel');
});

scenario('an exchange is federated from an upstream in a set', async (tools) => {
  const { api, broker, page, dialog, vhost, connect, open, press, fill, finish, card, row, queue } = tools;
  await api('PUT', 'vhosts/far');
  const { address, uri } = await linkUser(tools, 'far');
  const [here, far] = [await connect('here'), await broker.connect('far', { vhost: 'far' })];
  await here.assertExchange('orders', 'topic');
  await here.assertQueue('eu');
  await here.bindQueue('eu', 'orders', 'eu.*');

  await open('federation');
  await press('New upstream');
  await fill({ Name: 'paris', Vhost: vhost, URI: uri(), 'Add a setting': 'max-hops', 'Most hops': '2' });
  await finish('Save upstream');
  await shows(card('Upstreams'), 'paris', address, 'max-hops 2');
  await press('New set');
  await fill({ Name: 'europe', Vhost: vhost, 'Upstream 1': 'paris', 'Add a setting': 'exchange', 'Upstream exchange': 'commandes' });
  await finish('Save set');
  await open('policies');
  await press('New policy');
  await fill({ Name: 'federate', Vhost: vhost, Pattern: '^orders$', 'Applies to': 'exchanges', 'Add a setting': 'federation-upstream-set', 'Federate from a set': 'europe' });
  await shows(dialog, 'It changes the settings of 1 exchange');
  await finish('Save policy');
  await open('federation');
  const link = row('orders', card('Links'));
  await shows(link, 'paris: commandes', address, 'running');
  await press('Only those not running');
  await shows(card('Links'), 'All links are running');

  await press('Pause', card('Upstreams'));
  await shows(link, 'paused');
  far.publish('commandes', 'eu.paid', Buffer.from('a'));
  await far.waitForConfirms();
  await press('Only those not running');
  await press('Resume');
  await holds(queue, 'eu', 1);
  await shows(link, 'running');
  const generation = async () => (await api('GET', 'exchanges/far')).filter(({ name }) => name.startsWith('federation')).map(({ name }) => name.at(-1)).join();
  assert.equal(await generation(), 'A');
  await press('Restart', link);
  await eventually(async () => assert.equal(await generation(), 'B'));

  await press('Edit', card('Upstreams'));
  await assertNoPassword(page);
  await fill({ 'Most hops': '3' });
  await finish('Save upstream');
  assert.deepEqual((await api('GET', path`parameters/federation-upstream/${vhost}/paris`)).value, { uri: uri(), 'max-hops': 3 });
  await eventually(async () => assert.equal(await generation(), 'A'));
  await press('Delete', card('Upstream sets'));
  await finish('Delete set');
  await shows(card('Links'), 'There is no link');
  await press('Delete', card('Upstreams'));
  await finish('Delete upstream');
  await eventually(async () => assert.deepEqual(await api('GET', 'queues/far'), []));
  await api('DELETE', 'vhosts/far');
  await api('DELETE', 'users/linker');
});

for (const [tag, sees, lacks] of [['monitoring', 'running', /Edit/], ['policymaker', 'Edit', /running/]]) {
  scenario(`a user with only the tag ${tag} gets that half of the links' pages`, async ({ api, page, main, vhost, open }) => {
    const uri = path`amqp:///${vhost}`;
    await api('PUT', 'users/half', { password: 'secret', tags: tag });
    await api('PUT', path`permissions/${vhost}/half`, { configure: '.*', write: '.*', read: '.*' });
    await api('PUT', path`parameters/shovel/${vhost}/mover`, { value: { 'src-uri': uri, 'src-queue': 'inbox', 'dest-uri': uri, 'dest-queue': 'outbox' } });
    await api('PUT', path`parameters/federation-upstream/${vhost}/near`, { value: { uri, exchange: 'amq.direct' } });
    await api('PUT', path`policies/${vhost}/federate`, { pattern: 'amq.topic', definition: { 'federation-upstream': 'near' } });
    await logIn(page, 'half', 'secret');
    for (const [address, name] of [['shovels', 'outbox'], ['federation', 'near']]) {
      await open(address);
      await shows(main.locator('table').first(), name, sees);
      assert.doesNotMatch(await main.locator('table').first().innerText(), lacks);
    }
    await page.close();
    await api('DELETE', 'users/half');
  }, { loggedOut: true });
}
