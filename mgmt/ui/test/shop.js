// An imaginary shop under a light load, with the faults that the UI is there to find.

import { gzipSync } from 'node:zlib';

const queues = {
  'orders.fulfil': { 'x-queue-type': 'quorum', 'x-dead-letter-exchange': 'dead', 'x-delivery-limit': 5 },
  'orders.invoice': { 'x-queue-type': 'quorum', 'x-dead-letter-exchange': 'dead', 'x-message-ttl': 3_600_000 },
  'orders.dead': { 'x-queue-type': 'quorum' },
  'orders.history': { 'x-queue-type': 'stream', 'x-max-age': '7D' },
  'payments.capture': { 'x-message-deduplication': true },
  'mail.send': {},
  'mail.reminders': {},
  'search.index': {},
};

const bindings = [
  ['orders', 'orders.fulfil', 'order.paid.*'], ['orders', 'orders.invoice', 'order.paid.#'], ['orders', 'orders.history', '#'], ['orders', 'mail.send', 'order.#'],
  ['dead', 'orders.dead', ''], ['payments', 'payments.capture', 'capture'], ['reminders', 'mail.reminders', 'basket'],
];

const order = (n) => Buffer.from(JSON.stringify({
  order: 47_000 + n, customer: { id: `c-${(n * 7919) % 10_000}`, country: 'NL' }, total: 19.95 + (n % 80), lines: [{ sku: 'tea-250', count: 1 + (n % 3) }], gift: n % 5 === 0,
}));

/** Returns what stops the load. */
export async function runShop(broker) {
  await broker.api('PUT', 'vhosts/staging', { description: 'Release candidates', tags: 'test' });
  await broker.api('PUT', 'users/shop', { password: 'shop', tags: '' });
  await broker.api('PUT', 'users/support', { password: 'support', tags: 'management' });
  await broker.api('PUT', 'permissions/%2F/shop', { configure: '.*', write: '.*', read: '.*' });
  await broker.api('PUT', 'user-limits/shop/max-connections', { value: 200 });
  await broker.api('PUT', 'policies/%2F/order-limits', { pattern: '^orders\\.', 'apply-to': 'quorum_queues', definition: { 'max-length': 500_000, overflow: 'reject-publish' } });
  const connect = (name) => broker.connect(name, { username: 'shop', password: 'shop' });
  const checkout = await connect('checkout');
  for (const [name, type] of [['orders', 'topic'], ['dead', 'fanout'], ['payments', 'direct']]) await checkout.assertExchange(name, type);
  await checkout.assertExchange('reminders', 'x-delayed-message', { arguments: { 'x-delayed-type': 'direct' } });
  for (const [name, table] of Object.entries(queues)) await checkout.assertQueue(name, { arguments: table });
  for (const [exchange, queue, key] of bindings) await checkout.bindQueue(queue, exchange, key);

  const consume = async (client, queue, handle, options) => {
    const channel = await connect(client);
    await channel.prefetch(10);
    await channel.consume(queue, (message) => message && handle(channel, message), { consumerTag: client, ...options });
  };
  const ack = (channel, message) => channel.ack(message);
  const slow = [];
  await consume('warehouse', 'orders.fulfil', (channel, message) => (message.fields.deliveryTag % 40 === 0 ? channel.reject(message, false) : channel.ack(message)));
  await consume('billing-1', 'orders.invoice', (channel, message) => slow.push(() => channel.ack(message)));
  await consume('billing-2', 'orders.invoice', () => {});
  await consume('mailer', 'mail.send', ack);
  await consume('acquirer', 'payments.capture', ack);
  await consume('analytics', 'orders.history', ack, { arguments: { 'x-stream-offset': 'first', 'x-stream-automatic-offset-tracking': true } });
  await (await connect('reports')).checkQueue('report.daily').catch(() => {});
  checkout.sendToQueue('search.index', gzipSync(order(1)), { contentEncoding: 'gzip' });
  checkout.sendToQueue('search.index', Buffer.from(Array.from({ length: 90 }, (_, i) => (i * 37) % 256)));

  let [n, tick] = [0, 0];
  const timer = setInterval(() => {
    tick++;
    for (let i = 0; i < 4 + 2 * Math.sin(tick / 45) + Math.sin(tick / 17); i++) {
      checkout.publish('orders', `order.paid.${['eu', 'us'][++n % 2]}`, order(n), { persistent: true, contentType: 'application/json', messageId: `m-${n}`, headers: { tenant: 'web' } });
    }
    checkout.publish('payments', tick % 20 === 0 ? 'Capture' : 'capture', order(n), { headers: { 'x-deduplication-header': tick >> 1 } });
    if (tick % 10 === 0) checkout.publish('reminders', 'basket', order(n), { headers: { 'x-delay': 3_600_000 } });
    for (const finish of slow.splice(0, 2)) finish();
  }, 200);
  return () => clearInterval(timer);
}
