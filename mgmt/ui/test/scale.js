// Times the UI, from the action to the drawn result, on a node with 100,000 queues and one of 10,000,000 messages.

import { spawn } from 'node:child_process';
import { setTimeout as pause } from 'node:timers/promises';
import { path, program, startBroker } from './broker.js';
import { logIn, startBrowser } from './browser.js';

const [queues, messages, rounds] = [100_000, 10_000_000, 5];

const broker = await startBroker();
// It is killed, since it deletes its queue when it ends.
const load = spawn(program, ['perf', '--url', broker.amqpURL, '--consumers', '0', '--size', '16', '--persistent', '--confirm', '10000', '--duration', '0'], { stdio: 'ignore' });
let deep;
while (!(deep?.messages >= messages)) {
  if (load.exitCode !== null) throw new Error('leveret perf ended early');
  await pause(200);
  [deep] = await broker.api('GET', 'queues?columns=name,messages');
}
load.kill('SIGKILL');
await broker.api('POST', 'definitions/%2F', {
  queues: Array.from({ length: queues }, (_, i) => ({ name: `tenant.${String(i).padStart(6, '0')}`, durable: true, auto_delete: false, arguments: {} })),
});

const browser = await startBrowser();
const page = await browser.newPage();
await page.goto(`${broker.url}#/nowhere`);
await logIn(page, 'guest', 'guest');

/** Goes to an address, and returns the milliseconds until a selector matches. */
const visit = (address, selector) => page.evaluate(async ([target, wanted]) => {
  const start = performance.now();
  location.hash = `#/${target}`;
  do await new Promise(requestAnimationFrame); while (!document.querySelector(wanted));
  return performance.now() - start;
}, [address, selector]);

for (const [title, address, selector] of [
  ['the overview', '', 'main:has(.findings .info, .findings .warning) .chart'],
  ['the first page of queues', 'queues', 'tbody a'],
  ['the last page', `queues?page=${queues / 50}`, 'tbody a'],
  ['sorted by depth', 'queues?sort=messages_ready&desc=true', 'tbody a'],
  ['filtered by a pattern', 'queues?q=77$&regex=true', 'tbody a'],
  ['the deep queue', path`queues/%2F/${deep.name}`, '[aria-label=Diagnosis]'],
  ['its far end', path`queues/%2F/${deep.name}/messages?newest=true`, '.message'],
  ['its middle', path`queues/%2F/${deep.name}/messages?from=${messages / 2}`, '.message'],
]) {
  const times = [];
  for (let round = 0; round < rounds; round++) {
    await visit('nowhere', 'main .stack > .empty');
    times.push(Math.round(await visit(address, selector)));
  }
  console.log(`${title}: median ${times.sort((a, b) => a - b)[rounds >> 1]} ms, slowest ${times.at(-1)} ms`);
}

await browser.close();
await broker.stop();
