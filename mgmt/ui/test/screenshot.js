// Takes the README's picture. It runs for ten minutes, to fill the charts.

import { setTimeout as pause } from 'node:timers/promises';
import { fileURLToPath } from 'node:url';
import { startBroker } from './broker.js';
import { logIn, startBrowser } from './browser.js';
import { runShop } from './shop.js';

const broker = await startBroker({ config: 'leveret.node_name = leveret@mq-1\ncluster_name = shop' });
const stopLoad = await runShop(broker);
await pause(610_000);

const browser = await startBrowser();
const page = await browser.newPage({ viewport: { width: 1280, height: 714 }, deviceScaleFactor: 1.5 });
await page.goto(`${broker.url}#/queues/%2F/orders.invoice`);
await logIn(page, 'guest', 'guest');
await page.getByText('stuck', { exact: true }).waitFor();
await page.mouse.move(0, 0);
await page.screenshot({ path: fileURLToPath(new URL('../../../docs/ui.png', import.meta.url)) });

stopLoad();
await Promise.all([browser.close(), broker.disconnect()]);
await broker.stop();
