// A real node on free loopback ports, with a client for each of its protocols.

import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdtemp, rm, writeFile } from 'node:fs/promises';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { createInterface } from 'node:readline';
import { fileURLToPath } from 'node:url';
import amqp from 'amqplib';

export const program = process.env.LEVERET ?? fileURLToPath(new URL('../../../leveret', import.meta.url));

export const path = (parts, ...names) => String.raw({ raw: parts }, ...names.map(encodeURIComponent));

export async function startBroker({ prefix = '', config = '' } = {}) {
  const folder = await mkdtemp(join(tmpdir(), 'leveret-ui-'));
  await writeFile(join(folder, 'leveret.conf'), config);
  const child = spawn(program, [
    '--config', join(folder, 'leveret.conf'), '--data-dir', join(folder, 'data'), '--log-format', 'json',
    '--amqp-listen', '127.0.0.1:0', '--http-listen', '127.0.0.1:0', ...prefix ? ['--path-prefix', prefix] : [],
  ], { stdio: ['ignore', 'pipe', 'inherit'] });
  const exited = once(child, 'exit');
  process.once('exit', () => child.kill('SIGKILL'));
  const addresses = await new Promise((resolve, reject) => {
    const found = {};
    createInterface(child.stdout).on('line', (line) => {
      const { message, protocol, address } = JSON.parse(line);
      if (message.startsWith('started TCP listener')) found[protocol] = address;
      if (message === 'Server startup complete') resolve(found);
    });
    exited.then(() => reject(new Error('the node stopped before it had started')), reject);
  });
  const url = `http://${addresses.http}${prefix}/`;
  const connections = [];
  return {
    url,
    amqpURL: `amqp://guest:guest@${addresses.amqp}/`,

    async api(method, target, body) {
      const response = await fetch(`${url}api/${target}`, { method, body: body && JSON.stringify(body), headers: { Authorization: `Basic ${btoa('guest:guest')}` } });
      const text = await response.text();
      if (response.status === 404 && method === 'GET') return null;
      if (!response.ok) throw new Error(`${method} ${target}: ${response.status} ${text}`);
      return text && JSON.parse(text);
    },

    /** Opens a connection, and returns a confirming channel on it. */
    async connect(name, { vhost = '/', username = 'guest', password = 'guest' } = {}) {
      const [hostname, port] = addresses.amqp.split(':');
      const connection = await amqp.connect({ hostname, port, username, password, vhost: path`${vhost}` }, { clientProperties: { connection_name: name } });
      const channel = await connection.createConfirmChannel();
      // Some cases have the node close these; whatever was waiting on them still fails.
      for (const emitter of [connection, channel]) emitter.on('error', () => {});
      connections.push(connection);
      return Object.assign(channel, { client: connection });
    },

    disconnect: () => Promise.allSettled(connections.splice(0).map((connection) => connection.close())),

    async stop() {
      child.kill();
      await exited;
      await rm(folder, { recursive: true });
    },
  };
}
