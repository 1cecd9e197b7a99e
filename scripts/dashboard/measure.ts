// Measures the page on a large cluster: npm run build && node dist/scripts/dashboard/measure.js [NODES [PICTURE]]
import type { Page } from 'playwright-core';
import { launchBrowser } from './browser.ts';
import { type Sketch, Stage } from './stage.ts';
import type { Host } from './stand-in.ts';

const GIB = 1024 ** 3;
const SERVICES = 100;
const TASKS_PER_NODE = 10;
const PATIENCE_MS = 300_000;

const [nodesText = '1000', picture] = process.argv.slice(2);
const nodes = Number(nodesText);
const replicas = Math.ceil((nodes * TASKS_PER_NODE) / SERVICES);

function hostOf(_: unknown, index: number): Host {
  const used = { cpus: (index * 7) % 15, memoryBytes: ((index * 11) % 50) * GIB };
  return {
    name: `node-${index + 1}`,
    fingerprint: { cpus: 16, memoryBytes: 64 * GIB, platform: { os: 'linux', arch: 'amd64' } },
    usage: { ...used, totalCpus: 16, totalMemoryBytes: 64 * GIB, devices: [] },
  };
}

/** Gives what takes a step and prints its cost. The page's is the CPU time of its thread, which a busy machine doesn't stretch. */
async function meterOf(page: Page): Promise<(name: string, step: () => Promise<unknown>) => Promise<void>> {
  const session = await page.context().newCDPSession(page);
  let bytes = 0;
  session.on('Network.dataReceived', ({ dataLength }) => {
    bytes += dataLength;
  });
  await session.send('Network.enable');
  await session.send('Performance.enable', { timeDomain: 'threadTicks' });
  const read = async (): Promise<[number, number, number]> => {
    const { metrics } = await session.send('Performance.getMetrics');
    return [performance.now(), (metrics.find(({ name }) => name === 'TaskDuration')?.value ?? 0) * 1000, bytes];
  };
  return async (name, step) => {
    const before = await read();
    await step();
    await page.evaluate('new Promise((done) => requestAnimationFrame(() => setTimeout(done)))');
    const [wallMs, cpuMs, received] = (await read()).map((after, at) => Math.round(after - (before[at] as number)));
    console.log(`${name}: ${wallMs} ms, ${cpuMs} ms of the page's CPU, ${received} bytes`);
  };
}

const [stage, browser] = await Promise.all([Stage.open(), launchBrowser()]);
try {
  await stage.join(Array.from({ length: nodes }, hostOf));
  const sketch: Sketch = { image: 'box:1', replicas, reservations: { cpus: 1, memoryBytes: 2 * GIB } };
  const services = Object.fromEntries(Array.from({ length: SERVICES }, (_, index) => [`s${index}`, sketch]));
  await stage.deploy('load', { ...services, big: { image: 'box:1', reservations: { cpus: 99 } } });

  const page = await browser.newPage({ viewport: { width: 1440, height: 900 } });
  page.setDefaultTimeout(PATIENCE_MS);
  // Not Playwright's locators, whose searching would be counted as the page's work.
  const shows = (selector: string, text: string): Promise<unknown> =>
    page.evaluate(`new Promise(function look(done) {
      if (document.querySelector('${selector}')?.textContent.includes('${text}')) done();
      else setTimeout(look, 20, done);
    })`);
  const running = (extra: number): Promise<unknown> =>
    shows('.totals', `${(SERVICES * replicas + extra).toLocaleString('en')} running`);
  const go = (hash: string, selector: string, text: string): Promise<unknown> =>
    page.evaluate(`location.hash = '${hash}'`).then(() => shows(selector, text));
  await page.goto(await stage.relay());
  await running(0);

  const measure = await meterOf(page);
  await measure('loading the map', () => page.reload().then(() => running(0)));
  await shows('.totals', 'used');
  for (const extra of [1, 2, 3]) {
    await measure('one more replica', async () => {
      await stage.cluster.call('POST', '/v1/scale', { replicas: { load_s0: replicas + extra } });
      await running(extra);
    });
  }
  if (picture) await page.screenshot({ path: picture });
  await page.focus('[type=search]');
  await measure('filtering', () => page.keyboard.insertText(`node-${nodes}`).then(() => shows('h3', `-${nodes}`)));
  await measure('the list of services', () => go('#/stacks', '.services', 'load_s1'));
  await measure('why', () => go('#/services/load_big', '.why', 'needs 99'));
} finally {
  await browser.close();
  await stage.close();
}
