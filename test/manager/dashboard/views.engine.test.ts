// What the dashboard shows of usage, deployed files, logs and events, and how it is found again.
import { once } from 'node:events';
import { connect, createServer } from 'node:net';
import { expect, onTestFinished, test } from 'vitest';
import { putStandby } from '../../../manager/core/commands/volumes/standbys.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { partsOf } from '../api/support.ts';
import { service, stackOf, volume } from '../world.ts';
import { begin, button, confirm, on, pageOf, reads, sharedBrowser, stageOf, visit } from './pages.ts';

const MIB = 1024 ** 2;
const PHONE = { viewport: { width: 360, height: 640 } };

const open = sharedBrowser();

test("a task's usage is shown with its history, and a task that can't be measured says why", async () => {
  const stage = await stageOf(['n1', 'n2']);
  const using = (cpus, memoryBytes) => ({
    ...{ cpus, memoryBytes, cpuSeconds: 1, memoryLimitBytes: 512 * MIB, processes: 1 },
    ...{ networkReceivedBytes: 0, networkSentBytes: 0, diskReadBytes: 0, diskWrittenBytes: 0 },
  });
  const { host } = stage.nodes.get('n1');
  host.taskUsage = using(1.5, 300 * MIB);
  await stage.deploy('shop', {
    web: { image: 'web:1', placement: on('n1') },
    db: { image: 'db:1', placement: on('n2') },
  });
  const page = await pageOf(open, stage, '#/stacks/shop/tasks');
  const row = page.getByRole('row', { name: /^shop_web/ });
  await reads(row, /1\.50 CPUs 300 ?MiB/);
  await page
    .getByRole('row', { name: /^shop_db/ })
    .getByTitle(/Not measured: .*it has no engine/)
    .first()
    .waitFor();

  host.taskUsage = using(0.25, 100 * MIB);
  await reads(row, /0\.25 CPUs 100 ?MiB/);
  const trend = row.getByTitle(/at most 1\.50 CPUs/);
  const heights = await trend.locator('polyline').evaluate(({ points }) => [...points].map(({ y }) => -y));
  expect(heights.at(-1)).toBeLessThan(heights[0]);
  await row.getByTitle(/at most 300 MiB/).waitFor();
});

test('the deployed tab follows each deploy without its environment values, and a paused update shows what runs', async () => {
  const stage = await stageOf(['n1']);
  const release = (image) => ({
    web: { image, replicas: 2, environment: { PASSWORD: 'hunter2' } },
    db: { image: 'db:1' },
  });
  await stage.deploy('shop', release('web:1'));
  const page = await pageOf(open, stage, '#/stacks/shop/deployed');
  const file = page.getByRole('region', { name: 'Deployed' });
  await reads(file, /Revision 1: deploy by local.*image: web:1/);
  await reads(file, /image: db:1/);
  await reads(file, /PASSWORD: \*\*\*/);
  expect(await page.content()).not.toContain('hunter2');

  await stage.deploy('shop', release('web:crashing'));
  await reads(file, /Revision 2: deploy by local.*image: web:crashing/);
  await visit(page, '#/services/shop_web/deployed');
  await reads(page.getByRole('main'), /update paused.*Image web:1 \(wanted: web:crashing\).*image: web:crashing/);
  expect(await file.innerText()).not.toContain('db:1');
});

test("a standby's problem is shown, and its lag counts on between copies", async () => {
  const stage = await stageOf(['n1', 'n2']);
  const db = service({ mounts: [volume('shop_data')], own: { standby: {} } });
  await stage.cluster.call('PUT', '/v1/stacks/shop?force=true', stackOf({ db }, 'shop'));
  const page = await pageOf(open, stage, '#/services/shop_db');
  await reads(page.getByRole('main'), /Standby: .*it has no engine.*Standby n\d, no copy yet/);
  const { loop } = await partsOf({ admin: stage.cluster });
  const copy = { asOfMs: Date.now() - 59_000, pausedMs: 0, sentBytes: 0, sources: [] };
  await loop.submit((tx) => putStandby(tx, { ...tx.state.volumes.standbyOf('shop_db'), copy }));
  await reads(page.getByRole('main'), /Standby n\d, 1m behind/);
});

test("a stack's log takes in new services, and every line of it can be reached", async () => {
  const stage = await stageOf(['n1', 'n2']);
  stage.nodes.get('n1').host.log = Array.from({ length: 1500 }, (_, at) => `line ${at}.`);
  const web = { image: 'web:1', placement: on('n1') };
  await stage.deploy('shop', { web });
  const page = await pageOf(open, stage, '#/stacks/shop');
  await reads(page.getByRole('table'), /1 of 1 running/);
  await visit(page, '#/stacks/shop/logs');
  const [lines, follow] = [page.getByRole('log').locator('> div'), page.getByLabel('Follow')];
  await reads(lines.last(), 'line 1499.');
  await reads(lines.first(), 'line 500.');

  await stage.deploy('shop', { web, db: { image: 'db:1', placement: on('n2') } });
  await eventually(() => stage.nodes.get('n2').followerCount === 1);
  stage.nodes.get('n2').say('\x1b]0;title\x07\x1b[?25l\x1b[2K\x1b(B\x1b[1;32mready\x1b[m\r');
  await reads(lines.last(), /shop_db\.1 ready$/);

  await follow.uncheck();
  await page.getByRole('searchbox').fill('line 7.');
  await reads(lines.first(), 'line 7.');
  expect(await follow.isChecked()).toBe(false);
  await page.getByRole('searchbox').fill('');
  await reads(lines.last(), 'line 1499.');
  await button(page, 'Show earlier lines').click();
  await reads(lines.first(), /line (0|500)\.$/);
  await button(page, 'Show earlier lines').click();
  await reads(lines.first(), 'line 0.');
});

test('events say which label changed, are found by any text on screen, and fold repeated restarts', async () => {
  const stage = await stageOf(['n1']);
  await stage.deploy('shop', { web: { image: 'web:1' } });
  const page = await pageOf(open, stage, '#/nodes/n1');
  const dialog = await begin(page, 'Label');
  await dialog.getByLabel('Key').fill('disk ');
  await dialog.getByLabel('Value').fill('ssd ');
  await confirm(dialog);
  expect((await stage.cluster.call('GET', '/v1/nodes/n1')).labels).toEqual({ disk: 'ssd' });
  for (const restarts of [1, 2, 3]) {
    stage.nodes.get('n1').restartTasks(restarts);
    await reads(page.locator('[data-name=restarts]'), String(restarts));
  }

  await visit(page, '#/events');
  const rows = page.getByRole('main').getByRole('listitem');
  await reads(rows.filter({ hasText: 'task.restarted' }), /was restarted.* 3 times$/);
  const shown = await rows.filter({ hasText: 'node.labelled' }).innerText();
  expect(shown).toMatch(/disk=ssd by local/);
  await page.getByRole('searchbox').fill(shown.replaceAll('\n', ' '));
  await untilPasses(async () => expect(await rows.allInnerTexts()).toEqual([shown]));
});

test("on a phone a node's link is easy to hit, and Back brings back the filter and the scroll position", async () => {
  const stage = await stageOf(['a', ...Array.from({ length: 12 }, (_, at) => `n${at}`)]);
  const page = await open(await stage.relay(), PHONE);
  const { width, height } = await page.getByRole('link', { name: 'a', exact: true }).boundingBox();
  expect(Math.min(width, height)).toBeGreaterThanOrEqual(40);

  const scrolled = () => page.evaluate(() => scrollY);
  const scroll = (top) =>
    page.evaluate((y) => new Promise((done) => [addEventListener('scroll', () => done()), scrollTo(0, y)]), top);
  for (const [hash, title, filter] of [
    ['#/', 'Cluster', 'ready'],
    ['#/events', 'Events', 'node'],
  ]) {
    if (hash !== '#/') await visit(page, hash);
    await reads(page.locator('h1'), title);
    await page.getByRole('searchbox').fill(filter);
    await page.getByText('n11').first().waitFor({ state: 'attached' });
    await scroll(300);
    await visit(page, '#/nodes/a');
    await reads(page.locator('h1'), /^a$/);
    await page.goBack();
    await untilPasses(async () =>
      expect([await page.getByRole('searchbox').inputValue(), await scrolled()]).toEqual([filter, 300]),
    );
  }
});

test('when its streams are cut the page says so, and then catches up with no line twice', async () => {
  const stage = await stageOf(['n1']);
  const { host } = stage.nodes.get('n1');
  host.log = ['first'];
  await stage.deploy('shop', { web: { image: 'web:1' } });
  const link = new URL(await stage.relay());
  const [sockets, relayPort] = [new Set(), Number(link.port)];
  let isCut = false;
  const proxy = createServer((near) => {
    if (isCut) return near.destroy();
    const far = connect(relayPort, '127.0.0.1');
    for (const socket of [near, far]) sockets.add(socket.on('error', () => {}));
    near.pipe(far).pipe(near);
  });
  await once(proxy.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => void proxy.close());
  link.port = proxy.address().port;
  const page = await open(link.href);
  await reads(page.getByRole('article'), /shop_web running/);
  await visit(page, '#/services/shop_web/logs');
  await reads(page.getByRole('log'), /first$/);

  isCut = true;
  for (const socket of sockets) socket.destroy();
  await reads(page.getByRole('main'), /^Not connected: .*the last that was known.*1 of 1 running.*first$/);
  host.log.push('second');
  await stage.cluster.call('PATCH', '/v1/nodes/n1', { availability: 'pause' });
  await stage.cluster.call('POST', '/v1/scale', { replicas: { shop_web: 2 } });
  isCut = false;
  await reads(page.getByRole('region', { name: 'Progress' }), /1 of 2 running/);
  await reads(page.getByRole('log'), /^[\d:]+ shop_web\.1 first [\d:]+ shop_web\.1 second$/);
  expect(await page.getByRole('alert').count()).toBe(0);
});
