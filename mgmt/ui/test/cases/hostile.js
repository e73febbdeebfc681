import assert from 'node:assert/strict';
import { path, scenario, send, shows } from '../harness.js';

const markup = '<img src=x onerror=alert(1)>"\'&amp;</td><script>alert(2)</script>';
const awkward = (kind) => `${kind} ${markup} /%2F?a=b#c\\ \u202e ${'w'.repeat(90)}`;
const shown = (text) => text.replace('\u202e', '\\u202e');

scenario('hostile names and bodies stay text on every page, and fit a phone', async ({ api, broker, page, main, open, follow, press, finish, allowFailure }) => {
  const [vhost, user, queue, exchange, key, client, tag, policy] = ['vhost', 'user', 'queue', 'exchange', 'key', 'client', 'tag', 'policy'].map(awkward);
  await api('PUT', path`vhosts/${vhost}`, { description: markup, tags: [markup] });
  await api('PUT', path`users/${user}`, { password: 'secret', tags: [markup] });
  await api('PUT', path`permissions/${vhost}/${user}`, { configure: '.*', write: '.*', read: '.*|<b>' });
  await api('PUT', path`policies/${vhost}/${policy}`, { pattern: '|<b>', definition: { 'dead-letter-exchange': markup } });
  const channel = await broker.connect(client, { vhost, username: user, password: 'secret' });
  await channel.assertExchange(exchange, 'direct', { arguments: { [markup]: markup } });
  await channel.assertQueue(queue, { arguments: { [markup]: markup, constructor: 1 } });
  await channel.bindQueue(queue, exchange, key, { [markup]: markup });
  const headers = { [markup]: markup, id: { '!': 'long', value: 2n ** 63n - 1n }, 'x-death': [{ queue: 7, time: markup, reason: [markup], constructor: markup }] };
  await send(channel, queue, [JSON.stringify({ [markup]: markup })], { headers, contentType: 'text/html', timestamp: 2 ** 50 });
  channel.publish(exchange, `${key}!`, Buffer.from(markup));
  await channel.consume(queue, () => {}, { consumerTag: tag });
  await assert.rejects((await broker.connect(client, { vhost })).checkQueue(markup));
  const [{ channel_details: details }] = await api('GET', path`consumers/${vhost}`);

  const link = awkward('link');
  await api('PUT', path`parameters/shovel/${vhost}/${link}`, {
    value: { 'src-uri': path`amqp:///${vhost}`, 'src-queue': `${queue}!`, 'src-predeclared': true, 'dest-uri': path`amqp:///${vhost}`, 'dest-exchange': exchange },
  });
  await api('PUT', path`parameters/federation-upstream/${vhost}/${link}`, { value: { uri: path`amqp:///${markup}`, exchange: markup } });
  await api('PUT', path`parameters/federation-upstream-set/${vhost}/${link}`, { value: [{ upstream: link, queue: markup }] });
  await api('PUT', path`policies/${vhost}/links`, { pattern: '^exchange', priority: 1, definition: { 'federation-upstream-set': link } });

  const [atQueue, atExchange] = [path`queues/${vhost}/${queue}`, path`exchanges/${vhost}/${exchange}`];
  const pages = [
    ['', `${key}!`], ['queues', queue], [atQueue, tag], [`${atQueue}/routing`, key], [`${atQueue}/settings`, policy], [`${atQueue}/messages`, 'unacknowledged'],
    ['exchanges', exchange], [atExchange, `${key}!`], [`${atExchange}/routing`, queue], [atExchange + path`/explain?key=${key}`, queue], ['policies', policy],
    ['connections', client], [path`connections/${details.connection_name}`, user], ['channels', 'confirms'], [path`channels/${details.name}`, tag],
    ['consumers', tag], [path`consumers/${details.name}/${tag}`, queue], ['nodes', 'amqp'], ['vhosts', vhost], [path`vhosts/${vhost}`, user], ['users', user],
    [path`users/${user}`, vhost], ['limits', 'User limits'], ['definitions', 'Definitions file'],
    ['shovels', link], ['federation', exchange],
  ];
  const check = async (where) => {
    await page.locator('.loading').first().waitFor({ state: 'detached' });
    const found = await page.evaluate(() => ({
      elements: document.querySelectorAll('main img, main b, body script').length,
      tooWide: [document.documentElement, ...document.querySelectorAll('.table')].some((box) => box.scrollWidth > box.clientWidth),
    }));
    assert.deepEqual(found, { elements: 0, tooWide: false }, `${where.slice(0, 20)}…${where.slice(-20)}: ${JSON.stringify(found)}`);
  };
  await page.setViewportSize({ width: 390, height: 800 });
  try {
    for (const [address, text] of pages) {
      await open(address);
      await shows(main, shown(text));
      await check(address);
    }
    await press('Menu', page);
    await follow('Queues', page);
    await follow(shown(queue));
    await follow('Messages');
    await main.locator('.message [aria-expanded]').click();
    await follow('Open');
    await shows(main, 'Delete message', JSON.stringify(markup), `${markup} ${markup}`, '9223372036854775807');
    await check('a message');
  } finally {
    await page.setViewportSize({ width: 1280, height: 800 });
  }

  await follow('Routing');
  await press('Unbind');
  await finish('Remove binding');
  assert.deepEqual(await api('GET', `${atExchange}/bindings/source`), []);
  allowFailure(/\/queues\/.* 404$/); // a refresh can cross the deletion
  await press('Delete');
  await finish('Delete queue');
  assert.equal(await api('GET', atQueue), null);
  await api('DELETE', path`vhosts/${vhost}`);
  await api('DELETE', path`users/${user}`);
});

scenario('dots in a name never turn a request on something else', async ({ api, main, vhost, connect, open, press, finish }) => {
  const channel = await connect('setup');
  await channel.assertQueue('.');
  await channel.assertQueue('plain');
  await channel.bindQueue('plain', 'amq.direct', '..');
  await open(path`queues/${vhost}/.`);
  await shows(main, 'A browser cannot ask for something named');
  await open(path`queues/${vhost}/plain/routing`);
  await press('Unbind');
  await finish('Remove binding');
  assert.deepEqual(await api('GET', path`exchanges/${vhost}/amq.direct/bindings/source`), []);
});

scenario('the security policy refuses markup', async ({ page, allowFailure }) => {
  allowFailure(/TrustedHTML/);
  await assert.rejects(page.evaluate(() => { document.createElement('div').innerHTML = '<b>'; }), /TrustedHTML/);
});
