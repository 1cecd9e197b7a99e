// The dashboard's actions: each shows its plan first, and then reports what happened.
import { expect, onTestFinished, test } from 'vitest';
import { eventually } from '../../support/eventually.ts';
import { startRegistry } from '../workers/registry/servers.ts';
import { begin, button, confirm, on, pageOf, reads, sharedBrowser, stageOf, toast, visit } from './pages.ts';

const open = sharedBrowser();

const web = (image, more = {}) => ({ web: { image, replicas: 2, updateConfig: { monitorMs: 1 }, ...more } });
const servicesOf = (stage) => stage.cluster.call('GET', '/v1/services');
const focused = (page) => page.evaluate(() => document.activeElement.tagName);

test('a stack is stopped and started after its plan is shown, and a start that fails is reported as failed', async () => {
  const stage = await stageOf(['n1']);
  await stage.deploy('shop', { ...web('shop:1'), queue: { image: 'queue:crashing' } });
  const page = await pageOf(open, stage, '#/stacks/shop');
  await reads(page.getByRole('table'), /2 of 2 running/);

  let dialog = await begin(page, 'Stop');
  await reads(dialog, /shop_queue stops 1 task on n1 shop_web stops 2 tasks on n1/);
  expect((await servicesOf(stage)).map(({ stopped }) => stopped)).toEqual([false, false]);
  await confirm(dialog);
  await reads(toast(page), /^Stopped shop/);
  await reads(page.getByRole('table'), /shop_queue stopped.*shop_web stopped/);
  expect(await page.getByRole('main').getByRole('button').allInnerTexts()).toEqual(['Start', 'Roll back']);
  expect(await focused(page)).toBe('H1');

  dialog = await begin(page, 'Start');
  await reads(dialog, /shop_web starts 2 tasks on n1/);
  await confirm(dialog);
  await reads(toast(page), /^Starting shop failed shop_queue: .*exited with code 1/);
  await reads(page.getByRole('table'), /shop_web running 2 of 2 running/);
});

test('a rollback names its revision, image and count, and passes over a release that never ran', async () => {
  const stage = await stageOf(['n1']);
  await stage.deploy('shop', web('shop:1', { replicas: 3 }));
  await stage.deploy('shop', web('shop:2', { replicas: 0 }));
  await stage.deploy('shop', web('shop:3', { placement: on('nowhere') }));
  await stage.deploy('shop', web('shop:4', { replicas: 3 }));
  const page = await pageOf(open, stage, '#/services/shop_web');
  await reads(page.getByRole('region', { name: 'Progress' }), /3 of 3 running/);
  const dialog = await begin(page, 'Roll back');
  await reads(dialog, /^Roll shop_web back to revision 2\?.* shop_web stops 3 tasks on n1/);
  await reads(dialog, /image: shop:4 → shop:2/);
  await reads(dialog, /replicas: 3 → 0/);
  await confirm(dialog);
  await reads(toast(page), /Rolled shop_web back to revision 2 .*stopped, with 0 replicas/);
});

test('a stack and a service of one name each show their own logs, and only the one on screen is changed', async () => {
  const stage = await stageOf(['n1', 'n2']);
  for (const [name, { host }] of stage.nodes) host.log = [`said on ${name}`];
  for (const tag of [1, 2]) {
    await stage.deploy('shop', { web: { image: `web:${tag}`, placement: on('n1') } });
    await stage.deploy('shop_web', { db: { image: `db:${tag}`, placement: on('n2') } });
  }
  const page = await pageOf(open, stage, '#/services/shop_web/logs');
  await reads(page.getByRole('log'), /^([\d:]+ shop_web\.1 said on n1 ?)+$/);
  await visit(page, '#/stacks/shop_web/logs');
  await reads(page.getByRole('log'), /^([\d:]+ shop_web_db\.1 said on n2 ?)+$/);
  await confirm(await begin(page, 'Roll back'));
  expect((await servicesOf(stage)).map(({ image }) => image)).toEqual(['web:2', 'db:1']);
});

test("Run now leaves a run in progress alone, and a job's times have their zone", async () => {
  const stage = await stageOf(['n1']);
  const job = (image) => ({ image, mode: 'replicated-job', schedule: { cron: '0 3 1 7 *', timezone: 'UTC' } });
  await stage.deploy('cron', { long: job('long:1'), short: job('short:brief') });
  const page = await pageOf(open, stage, '#/services/cron_short', { timezoneId: 'Asia/Tokyo', locale: 'en-US' });
  await confirm(await begin(page, 'Run now'));
  await reads(toast(page), /^Finished a run of cron_short/);
  await reads(
    page.getByRole('region', { name: 'About' }),
    /Next run Jul 1, \d+, 12:00 GMT\+9 Last run complete\w*, \w+ \d+, \d+, \d\d:\d\d GMT\+9/,
  );

  await visit(page, '#/services/cron_long');
  await confirm(await begin(page, 'Run now'));
  await reads(page.getByRole('table'), /running/);
  const dialog = await begin(page, 'Run now');
  await reads(dialog.getByRole('alert'), /cron_long is still running, and its "overlap" skips another run/);
  expect(await button(dialog, 'Run now').isDisabled()).toBe(true);
  await reads(toast(page), /^Running cron_long…/);
});

test("a node's dialogs keep their plans up to date, and a drain that is stuck says what it waits for", async () => {
  const stage = await stageOf(['n1']);
  await stage.cluster.call('PATCH', '/v1/nodes/n1', { setLabels: { disk: 'ssd' } });
  await stage.deploy('shop', web('shop:1'));
  await stage.deploy('data', { db: { image: 'db:1', placement: { constraints: ['node.labels.disk == ssd'] } } });
  const page = await pageOf(open, stage, '#/nodes/n1');

  let dialog = await begin(page, 'Remove the label disk');
  await reads(dialog, /data_db stops 1 task on n1 1 task would be pending/);
  await button(dialog, 'Cancel').click();
  dialog = await begin(page, 'Label');
  await dialog.getByLabel('Key').fill('disk');
  await dialog.getByLabel('Value').fill('hdd');
  await reads(dialog, /data_db stops 1 task on n1/);
  await button(dialog, 'Cancel').click();

  dialog = await begin(page, 'Drain');
  await reads(dialog, /shop_web .*would be pending/);
  await stage.join([{ name: 'n2', fingerprint: {}, stalled: 'pulling shop:1' }]);
  await reads(dialog, /shop_web stops 2 tasks on n1.*, starts 2 tasks on n2/);
  await confirm(dialog);
  await reads(page.getByRole('main'), /draining.*The drain waits for shop_web: pulling shop:1 \(on n2\)/);
  await reads(toast(page), /^Draining n1…/);
});

test('a newer image is shown, and Update moves to it', async () => {
  const registry = await startRegistry();
  onTestFinished(() => registry.stop());
  const types = {
    config: 'application/vnd.oci.image.config.v1+json',
    manifest: 'application/vnd.oci.image.manifest.v1+json',
  };
  const push = (tag, author) => registry.pushImage('db', tag, types, { os: 'linux', architecture: 'amd64', author });
  const stage = await stageOf(['n1'], { lookUpImages: true });
  await push('16.3', 'first');
  await stage.deploy('shop', web(`${registry.host}/db:16.3`, { replicas: 1 }));
  const page = await pageOf(open, stage, '#/stacks');
  await reads(page.getByRole('table'), /running .*db:16\.3$/);

  const { digest } = await push('16.3', 'second');
  await push('16.4', 'third');
  await stage.cluster.call('GET', '/v1/outdated?refresh=true');
  await reads(page.getByRole('table'), /tag moved newer: 16\.4/);
  await page.getByRole('link', { name: 'shop_web' }).click();
  const dialog = await begin(page, 'Update');
  await reads(dialog, new RegExp(`replaces 1 task on n1 .*→ ${digest.slice(0, 19)}`));
  await confirm(dialog);
  await reads(toast(page), /^Updated shop_web/);
  await reads(page.getByRole('region', { name: 'About' }), /db:16\.3 newer: 16\.4/);
  expect(await servicesOf(stage)).toMatchObject([{ imageDigest: digest }]);
  expect(await button(page, 'Update').count()).toBe(0);
});

test('a save that hangs says so, and one whose answer is lost says that it may have been made', async () => {
  const stage = await stageOf(['n1']);
  await stage.deploy('shop', web('shop:1'));
  const page = await pageOf(open, stage, '#/services/shop_web');
  const held = [];
  await page.route('**/v1/stop', (route) => held.push(route));
  const dialog = await begin(page, 'Stop');
  await button(dialog, 'Stop').click();
  await reads(dialog, /Waiting for the manager…/);
  await (await eventually(() => held[0])).abort();
  await reads(dialog.getByRole('alert'), /no answer from .*; the change may or may not have been made/);
});

test('a node that is lost during a rollout is shown as lost, and the rollout ends on the others', async () => {
  const stage = await stageOf(['n1', 'n2'], { nodeTimeoutMs: 3000 });
  await stage.deploy('shop', web('shop:1'));
  const page = await pageOf(open, stage, '#/services/shop_web');
  await reads(page.getByRole('region', { name: 'Progress' }), /2 of 2 running/);
  const lost = stage.nodes.get('n2');
  lost.host.stalled = 'pulling shop:1';
  await confirm(await begin(page, 'Restart'));
  await reads(toast(page), /^Restarting shop_web… shop_web: pulling shop:1 \(on n2\)/);

  lost.disconnect();
  await visit(page, '#/');
  await reads(page.getByRole('main'), /1 of 2 nodes up.*n2 down/);
  await reads(toast(page), /^Restarted shop_web/);
  await reads(page.getByRole('article', { name: 'n1' }), /shop_web ×2 running/);
  await stage.cluster.call('PATCH', '/v1/nodes/n2', { availability: 'drain' });
  await reads(page.getByRole('article', { name: 'n2' }), /down, drained/);
});
