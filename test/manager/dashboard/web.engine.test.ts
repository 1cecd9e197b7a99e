import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { readdirSync, readFileSync, statSync, writeFileSync } from 'node:fs';
import { createServer } from 'node:http';
import { dirname, join } from 'node:path';
import { createInterface } from 'node:readline';
import { afterAll, beforeAll, expect, onTestFinished, test } from 'vitest';
import { Cluster } from '../../../cli/client/cluster.ts';
import { startRelay } from '../../../cli/ui/relay.ts';
import { berthCommand } from '../../../scripts/checkout.ts';
import { setUpHomelab } from '../../../scripts/dashboard/homelab.ts';
import { Stage } from '../../../scripts/dashboard/stage.ts';
import { decodeToken } from '../../../shared/api/token.ts';
import { DEFAULT_PORT } from '../../../shared/util/address.ts';
import { startCluster } from '../../support/cluster.ts';
import { startEtcd } from '../../support/etcd.ts';
import { eventually, untilPasses } from '../../support/eventually.ts';
import { BOX_1, HUB, idle, lab } from '../../support/lab.ts';
import { runManager, tempDir } from '../running.ts';
import { begin, button, confirm, reads, sharedBrowser, visit } from './pages.ts';

const HOSTILE = `<img src=x onerror=alert(1)></script>"'&amp;`;

const open = sharedBrowser();
let stage: Stage;
let link: string;

beforeAll(async () => {
  stage = await Stage.open();
  await setUpHomelab(stage);
  link = await stage.relay();
});
afterAll(() => stage?.close());

const card = (page, name) => page.getByRole('article', { name, exact: true });
const serviceOf = async (name) => (await stage.cluster.call('GET', '/v1/services')).find((each) => each.name === name);

async function openAt(hash, options = {}) {
  const page = await open(link, options);
  await page.getByText('live', { exact: true }).waitFor();
  await visit(page, hash);
  return page;
}

test('the map has hardware, reserved and used amounts and tasks, and leads to why a service is pending', async () => {
  const page = await openAt('#/');
  await reads(card(page, 'forge'), /Ryzen 9 7950X · amd64.*CPU 14 used · 18 reserved of 32 CPUs/);
  await reads(card(page, 'forge'), /GeForce RTX 4090 18 used · 22 reserved of 24 GiB.*ai_ollama running/);
  const colourOf = (name) =>
    card(page, 'pi-garage')
      .getByRole('link', { name })
      .evaluate((chip) => getComputedStyle(chip).backgroundColor);
  expect(await colourOf('home_camera failing')).not.toBe(await colourOf('net_pihole running'));
  await page.getByRole('searchbox').fill('nvidia media_');
  await untilPasses(async () => expect(await page.locator('article h3').allInnerTexts()).toEqual(['nas']));

  await page.getByRole('link', { name: 'ai_whisper' }).click();
  const grid = page.getByRole('region', { name: 'Nodes against filters' });
  await reads(grid.getByRole('row', { name: /^forge/ }), /RTX 4090 shared by ai_ollama, photos_ml \(2 GiB free\)/);
  const filters = await grid.locator('th.verdict').allInnerTexts();
  const refusing = async (name) => {
    const marks = await grid.getByRole('row', { name }).getByRole('img').allInnerTexts();
    return filters.filter((_, index) => marks[index] === '✕');
  };
  expect(filters).toContain('resources');
  expect([await refusing(/^forge/), await refusing(/^pi-attic/)]).toEqual([['devices'], ['constraints', 'devices']]);
});

test('a service is scaled, seen through a rollout, rolled back and restarted', async () => {
  const release = (image) => ({ web: { image, replicas: 2, updateConfig: { monitorMs: 1 } } });
  await stage.deploy('shop', release('shop:1'));
  const page = await openAt('#/services/shop_web');
  const progress = page.getByRole('region', { name: 'Progress' });

  let dialog = await begin(page, 'Scale');
  await dialog.getByLabel('Replicas').fill('999999');
  await reads(dialog.getByRole('alert'), /^a service can have 100,000 replicas at most$/);
  await dialog.getByLabel('Replicas').fill('1');
  await reads(dialog, /shop_web stops 1 task on/);
  await dialog.getByLabel('Replicas').fill('-1');
  await reads(dialog, /^Scale shop_web Replicas a number of replicas is 0 or more Cancel Scale$/);
  await dialog.getByLabel('Replicas').fill('3');
  await confirm(dialog);
  await reads(progress, /3 of 3 running/);

  await stage.deploy('shop', release('shop:slow'));
  await reads(progress, /0 of 2 updated/);
  await reads(page.getByRole('table'), /earlier release/);
  await page.getByRole('link', { name: 'History' }).click();
  await reads(
    page.getByRole('row', { name: /^#2/ }),
    /deploy by local shop_web changed.*image.* · image shop:slow current/,
  );
  dialog = await begin(page, 'Roll back to revision 1');
  await reads(dialog, /image: shop:slow → shop:1/);
  await confirm(dialog);
  await reads(page.getByRole('row', { name: /^#3/ }), /rollback by local.*shop:1 current/);

  await button(await begin(page, 'Restart'), 'Cancel').click();
  await confirm(await begin(page, 'Restart'));
  await reads(page.getByRole('row', { name: /^#4/ }), /shop_web restarted · image shop:1/);
  await page.getByRole('navigation', { name: 'Views' }).getByRole('link', { name: 'Events' }).click();
  await reads(page.locator('.events'), /service\.restarted/);
  expect(await page.getByText('service.restarted').count()).toBe(1);
  expect(await page.locator('.events').innerText()).not.toContain('ai_ollama');

  const schedule = { cron: '0 3 1 1 *', timezone: 'Europe/Berlin' };
  await stage.deploy('shop', { sweep: { image: 'shop:1', mode: 'replicated-job', schedule } });
  await visit(page, '#/services/shop_sweep');
  await reads(page.getByRole('region', { name: 'About' }), '0 3 1 1 * Europe/Berlin');

  await stage.cluster.call('DELETE', '/v1/stacks/shop');
  await reads(page.getByRole('main'), /Not found/);
});

test('a change that puts data at risk is made only once the risk is accepted, and an edit withdraws that', async () => {
  const driverOptions = { type: 'nfs', o: 'addr=127.0.0.1', device: ':/db' };
  const mounts = [{ type: 'volume', source: 'risky_db', target: '/db', driverOptions }];
  const db = {
    name: 'db',
    mode: 'replicated',
    replicas: 1,
    task: { container: { image: 'db:1', mounts }, placement: {} },
  };
  // Forced, because the stand-in nodes can't be asked what else writes to the share.
  await stage.cluster.call('PUT', '/v1/stacks/risky?force=true', { name: 'risky', services: [db], keep: [] });
  const page = await openAt('#/services/risky_db');
  await reads(page.getByRole('region', { name: 'Progress' }), /1 of 1 running/);
  const dialog = await begin(page, 'Scale');
  for (const replicas of ['3', '2']) {
    await dialog.getByLabel('Replicas').fill(replicas);
    await button(dialog, 'Scale').click();
    await reads(dialog.getByRole('alert'), new RegExp(`puts data at risk: risky_db .* with ${replicas} replicas`));
    await button(dialog, 'Scale').click();
    await dialog.getByLabel('I accept this risk').check();
    expect((await serviceOf('risky_db')).desired).toBe(1);
  }
  await confirm(dialog);
  expect((await serviceOf('risky_db')).desired).toBe(2);
  await stage.cluster.call('DELETE', '/v1/stacks/risky');
});

test('by keyboard alone a node is found, labelled, and drained after its plan is shown', async () => {
  const page = await openAt('#/');
  const { keyboard } = page;
  const focused = () => page.evaluate(() => document.activeElement.ariaLabel ?? document.activeElement.textContent);
  const press = async (name) => {
    for (let stops = 0; stops < 30 && (await focused()) !== name; stops++) await keyboard.press('Tab');
    expect(await focused()).toBe(name);
    await keyboard.press('Enter');
  };
  const node = () => stage.cluster.call('GET', '/v1/nodes/nuc');
  const dialog = page.getByRole('dialog');
  await press('nuc');
  await reads(page.locator('h1:focus'), 'nuc');

  await press('Label');
  await dialog.waitFor();
  await keyboard.type('disk');
  await keyboard.press('Tab');
  await keyboard.type('ssd');
  await reads(dialog, /No task starts or stops/);
  await keyboard.press('Enter');
  await reads(page.getByRole('list', { name: 'Labels' }), /disk=ssd/);

  await press('Drain');
  await reads(dialog, /blog_web stops .* on nuc.*, starts .*mon_grafana.*1 task would be pending: no suitable node/);
  expect(await focused()).toBe('Cancel');
  await keyboard.press('Escape');
  await dialog.waitFor({ state: 'detached' });
  expect([await focused(), (await node()).availability]).toEqual(['Drain', 'active']);
  await keyboard.press('Enter');
  await reads(dialog, /blog_web stops/);
  await press('Drain');
  await reads(page.getByRole('main'), /drained.*No tasks/);

  await press('Remove the label disk');
  await reads(dialog, /No task starts or stops/);
  await press('Remove');
  await dialog.waitFor({ state: 'detached' });
  await confirm(await begin(page, 'Activate'));
  expect(await node()).toMatchObject({ availability: 'active' });
  expect((await node()).labels).toEqual({ room: 'rack' });
});

test('what is reserved is held against what tasks may reserve, and what is used against the whole host', async () => {
  const GiB = 1024 ** 3;
  const usage = { cpus: 2, totalCpus: 4, memoryBytes: 4 * GiB, totalMemoryBytes: 8 * GiB, devices: [] };
  await stage.join([{ name: 'kept', fingerprint: { cpus: 3, memoryBytes: 6 * GiB }, usage }]);
  const kept = card(await openAt('#/'), 'kept');
  await reads(kept, /CPU 2 used · [\d.]+ reserved of 3 CPUs Memory 4 used · [\d.]+ reserved of 6 GiB/);
  expect(await kept.locator('.used').evaluateAll((bars) => bars.map(({ style }) => style.width))).toEqual([
    '50%',
    '50%',
  ]);
});

test('hostile names, labels and logs stay text, and no page is wider than a phone', async () => {
  const long = HOSTILE + 'W'.repeat(200);
  const devices = [{ vendor: long, type: 'gpu', model: long, id: 'x', healthy: true, attributes: { memory: '1GiB' } }];
  const fingerprint = { attributes: { 'cpu.model': long, 'os.name': long }, devices };
  const name = 'w'.repeat(63);
  await stage.join([{ name, address: HOSTILE, labels: { '<b>key</b>': long }, fingerprint, log: [HOSTILE] }]);
  const on = (constraint) => ({ image: long, labels: { [HOSTILE]: long }, placement: { constraints: [constraint] } });
  await stage.deploy('odd', { [name]: on(`node.hostname == ${name}`), stuck: on(`node.labels.a == ${long}`) });

  const page = await openAt('#/', { viewport: { width: 360, height: 740 } });
  const service = `#/services/odd_${name}`;
  const places = ['#/', '#/stacks', `#/nodes/${name}`, '#/services/odd_stuck/why', '#/stacks/odd/history'];
  for (const hash of [...places, `${service}/tasks`, `${service}/events`, `${service}/logs`]) {
    await visit(page, hash);
    await page.getByText(HOSTILE).first().waitFor({ state: 'attached' });
    await page.getByText('Loading…').waitFor({ state: 'detached' });
    expect(await page.locator('main :is(img, script)').count(), hash).toBe(0);
    expect(await page.evaluate(() => document.documentElement.scrollWidth), hash).toBe(360);
  }

  const [node, log] = [stage.nodes.get(name), page.getByRole('log')];
  await eventually(() => node.followerCount === 1);
  node.say('\x1b[31mred\x1b[0m\nforged \u202eline');
  await reads(log, `${HOSTILE} `);
  await reads(log, 'red\ufffdforged \ufffdline');
  node.say(...Array.from({ length: 1500 }, (_, index) => `line ${index}`));
  await reads(log.locator('> div').last(), /line 1499$/);
  expect(await log.locator('> div').count()).toBe(1000);
  expect(await log.evaluate((box) => box.scrollHeight - box.scrollTop - box.clientHeight)).toBeLessThan(4);
  await log.press('PageUp');
  await eventually(async () => !(await page.getByLabel('Follow').isChecked()));

  // A hidden tab gives up its connections.
  await page.evaluate(() => {
    Object.defineProperty(document, 'hidden', { value: true });
    document.dispatchEvent(new Event('visibilitychange'));
  });
  await eventually(() => node.followerCount === 0);
});

test("the page follows the system's theme until another is chosen, and can't be made to parse HTML", async () => {
  const page = await openAt('#/', { colorScheme: 'dark', mayBeRefused: true });
  const isDark = () => page.evaluate(() => Number(/\d+/.exec(getComputedStyle(document.body).backgroundColor)) < 128);
  expect(await isDark()).toBe(true);
  await page.getByLabel('Theme').selectOption('light');
  await page.reload();
  await card(page, 'atlas').waitFor();
  expect(await isDark()).toBe(false);
  await expect(page.evaluate((html) => document.body.insertAdjacentHTML('beforeend', html), HOSTILE)).rejects.toThrow(
    /TrustedHTML/,
  );
});

test("on the manager's own port a token signs in, a read token gets no actions, and its end signs out", async () => {
  const page = await open(`https://${stage.address}/#/services/blog_web`, { ignoreHTTPSErrors: true });
  const signIn = async (token) => {
    await page.getByLabel('Token').fill(token);
    await page.keyboard.press('Enter');
  };
  await signIn('berth1_nonsense');
  await reads(page.getByRole('alert'), /not a whole Berth token/);
  await signIn(await stage.token({ kind: 'agent' }));
  await reads(page.getByRole('alert'), /needs a token of the kind read or admin/);
  await signIn(await stage.token({ kind: 'admin', ttlMs: 1 }));
  await reads(page.getByRole('alert'), /has expired/);

  await signIn(await stage.token({ kind: 'admin' }));
  await button(page, 'Scale').waitFor();
  await button(page, 'Sign out').click();
  await signIn(await stage.token({ kind: 'read', name: 'wall' }));
  await reads(page.getByRole('banner'), /wall read-only/);
  await page.reload();
  for (const hash of ['#/stacks/ai/history', '#/nodes/nuc', '#/services/blog_web/deployed']) {
    await visit(page, hash);
    await reads(page.getByRole('main'), /#2.*#1|room=rack|image: ghost/);
    expect(await page.getByRole('main').getByRole('button').count(), hash).toBe(0);
  }
  expect([await page.context().cookies(), await page.evaluate(() => localStorage.length)]).toEqual([[], 0]);

  await stage.cluster.call('DELETE', '/v1/tokens/wall');
  await reads(page.getByRole('alert'), /was revoked/);
  expect(await page.evaluate(() => sessionStorage.length)).toBe(0);
});

test('another site in a browser that is signed in can neither read, change nor frame', async () => {
  const site = createServer((_, response) => response.setHeader('content-type', 'text/html').end('<p>another site'));
  await once(site.listen(0, '127.0.0.1'), 'listening');
  onTestFinished(() => site.close().closeAllConnections());
  const page = await openAt('#/', { mayBeRefused: true });
  const { origin, port } = new URL(link);
  await page.goto(`http://127.0.0.1:${site.address().port}/`);
  const outcomes = await page.evaluate(async (target) => {
    const scale = { method: 'POST', body: '{"replicas":{"blog_web":0}}', credentials: 'include' };
    const frame = Object.assign(document.createElement('iframe'), { src: target });
    await new Promise((resolve) => document.body.appendChild(frame).addEventListener('load', resolve));
    const tries = [fetch(`${target}/v1/overview`), fetch(`${target}/v1/scale`, { ...scale, mode: 'no-cors' })];
    return (await Promise.allSettled(tries)).map(({ status }) => status);
  }, origin);
  expect(outcomes).toEqual(['rejected', 'rejected']);
  expect(page.frames()[1].url()).toMatch(/^chrome-error:/);
  expect(await serviceOf('blog_web')).toMatchObject({ desired: 4 });
  expect((await page.goto(link.replace(origin, `http://rebound.test:${port}`))).status()).toBe(403);
});

test('berth ui opens a browser signed in, with neither token nor key in its arguments', async () => {
  const [home, token] = [tempDir(), await stage.token({ kind: 'admin', name: 'desk' })];
  const [opener, record] = [join(home, 'opener'), join(home, 'record')];
  writeFileSync(opener, `#!/bin/sh\n{ echo "$@"; env; } > ${record}.new; mv ${record}.new ${record}\n`, {
    mode: 0o755,
  });
  const [program, ...args] = berthCommand(['ui', '--json']);
  const ui = spawn(program, args, { env: { PATH: process.env.PATH, HOME: home, BROWSER: opener, BERTH_TOKEN: token } });
  onTestFinished(() => void ui.kill('SIGKILL'));
  const { url } = JSON.parse((await once(createInterface({ input: ui.stdout }), 'line'))[0]);
  const given = await eventually(() => readFileSync(record, 'utf8'));
  const [file] = given.split('\n');
  for (const secret of [token, url.split('=')[1]]) expect(given).not.toContain(secret);
  expect([file, dirname(file)].map((path) => statSync(path).mode & 0o77)).toEqual([0, 0]);

  const page = await open(`file://${file}`);
  await reads(page.getByRole('banner'), /desk admin/);
  expect(page.url()).toBe(url.replace(/#.*/, '#/'));
  const held = await page.evaluate(() => JSON.stringify([localStorage, sessionStorage, document.body.outerHTML]));
  expect(held + url).not.toContain(decodeToken(token).secret);
  await untilPasses(() => expect(readdirSync(home).filter((name) => name.startsWith('berth-ui'))).toEqual([]));
  await reads(
    (await open(new URL(url).origin)).getByRole('alert'),
    /You are signed out. Run `berth ui` and open the new link/,
  );

  ui.kill('SIGINT');
  expect(await once(ui, 'exit')).toEqual([0, null]);
  await reads(page.getByRole('alert'), /Not connected.*the last that was known/);
});

test('an empty cluster says what to do, and the page goes on with the standby that takes over', async () => {
  const etcd = (await startEtcd()).options({ leaderTimeoutMs: 10_000 });
  const first = await runManager({ etcd });
  const second = await runManager({ etcd, join: await first.token('manager') });
  const credential = decodeToken(await first.token('admin'));
  const cluster = new Cluster(async () => credential);
  const relay = await startRelay(cluster, 0);
  onTestFinished(() => void [relay.close(), cluster.close()]);
  const page = await open(relay.url);
  await reads(page.getByRole('main'), /No node has joined yet.*berth token agent/);
  await visit(page, '#/stacks');
  await reads(page.getByRole('main'), /Nothing is deployed yet/);

  await first.stop();
  await untilPasses(() => second.join('later'));
  await visit(page, '#/');
  await card(page, 'later').waitFor();
});

test("through a manager's restart the page says that it is cut off, and then catches up", async () => {
  const page = await openAt('#/');
  await stage.stopManager();
  await reads(page.getByRole('alert'), /Not connected/);
  await card(page, 'atlas').waitFor();
  await stage.startManager();
  await stage.nodes.get('nas').connect();
  await page.getByRole('alert').waitFor({ state: 'detached' });
  await reads(card(page, 'nas'), /ready.*photos_db running/);
  await reads(card(page, 'atlas'), /not answering.*photos_server unknown/);
});

test("a real node's usage is shown, and its container's log is followed", async () => {
  const cluster = await startCluster({ hosts: ['n1'], managerArgs: ['--node-timeout', '30s'] });
  const [task] = await cluster.launch('real', {
    services: { app: { image: BOX_1, command: idle('echo "<b>begun</b>"') } },
  });
  const port = await lab.forward(HUB, DEFAULT_PORT);
  onTestFinished(() => void port.close());
  const page = await open(`https://127.0.0.1:${port.address().port}/`, { ignoreHTTPSErrors: true });
  await page.getByLabel('Token').fill(await cluster.berth('token', 'read'));
  await button(page, 'Sign in').click();
  await reads(card(page, 'n1'), /Memory [\d.]+ used · 0 reserved of [\d.]+ GiB real_app running/);
  await visit(page, '#/services/real_app');
  await reads(page.getByRole('row', { name: /^real_app/ }), /running n1 .*[\d.]+ ?[KM]iB/);
  await visit(page, '#/services/real_app/logs');
  await reads(page.getByRole('log'), 'real_app.1 <b>begun</b>');
  await cluster.berth('exec', task.id, 'sh', '-c', 'echo later > /proc/1/fd/2');
  await reads(page.getByRole('log'), /begun.*real_app.1 later/);
});
