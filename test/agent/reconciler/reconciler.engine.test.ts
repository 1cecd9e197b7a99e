import { existsSync, readFileSync } from 'node:fs';
import { afterAll, describe, expect, onTestFinished, test } from 'vitest';
import { dockerEngine } from '../../../agent/docker/docker-engine.ts';
import { containerName } from '../../../agent/docker/engine.ts';
import { ApiError } from '../../../agent/docker/errors.ts';
import { TaskHooks } from '../../../agent/hooks/runner.ts';
import { Reconciler } from '../../../agent/reconciler/reconciler.ts';
import { TaskFiles } from '../../../agent/reconciler/task-files.ts';
import { readTaskLog } from '../../../agent/reconciler/task-log.ts';
import { isOlder } from '../../../shared/model/engine-needs.ts';
import { systemClock } from '../../../shared/util/clock.ts';
import { eventually } from '../../support/eventually.ts';
import { BOX_1, httpGet, idle, lab, REGISTRY, resetLab, SERVE } from '../../support/lab.ts';
import { memoryState, recordingLog, task } from '../support/builders.ts';

afterAll(resetLab);

const docker = (...args) => lab.docker('n1', ...args);
const inspect = async (name) => JSON.parse(await docker('inspect', name))[0];
const box = (id, container = {}, rest = {}) => task(id, { image: BOX_1, command: idle(), ...container }, rest);
const once = (id, script, container = {}) =>
  box(id, { command: ['sh', '-c', script], restart: { condition: 'none' }, ...container });

let clusters = 0;

/** Each test is a cluster of its own on one engine, so each also shows that the others' containers are left alone. */
async function startRuntime({ state = memoryState(), clusterId = `c${++clusters}` } = {}) {
  const log = recordingLog();
  const history = [];
  const statuses = [];
  const runtime = new Reconciler({
    taskHooks: new TaskHooks(),
    engine: dockerEngine(systemClock, { socketPath: lab.socket('n1'), host: undefined }),
    owner: { clusterId, nodeName: 'n1' },
    clock: systemClock,
    log,
    files: await TaskFiles.open({ state, clock: systemClock, log }),
    onEngine: (status) => statuses.push(status),
    onReports: (reports) => history.push(...reports),
  });
  onTestFinished(() => runtime.stop());
  await runtime.start();
  const report = (id) => runtime.reports().find((candidate) => candidate.id === id);
  return {
    runtime,
    state,
    clusterId,
    history,
    statuses,
    log,
    assign: (...tasks) => runtime.assign({ full: true, tasks, removed: [] }),
    reaches: (id, wanted) =>
      eventually(
        () => {
          expect(report(id)).toEqual(expect.objectContaining(wanted));
          return report(id);
        },
        { timeoutMs: 25_000, intervalMs: 25 },
      ),
    async read(request, enough = () => false) {
      const lines = [];
      for await (const batch of readTaskLog(runtime, request, systemClock, AbortSignal.timeout(25_000))) {
        lines.push(...batch);
        if (enough(lines)) break;
      }
      return lines;
    },
  };
}

describe('a container', () => {
  test('gets its ports, networks, mounts and labels, and leaves only its volume behind', async () => {
    const node = await startRuntime();
    const web = box('web', {
      command: SERVE,
      labels: { mine: 'yes', 'berth.node': 'forged' },
      ports: [{ target: 80, protocol: 'tcp', mode: 'host' }],
      networks: [
        { name: 'demo_front', aliases: ['web'] },
        { name: 'demo_back', aliases: ['api'], internal: true },
      ],
      mounts: [
        {
          type: 'volume',
          source: 'demo_data',
          target: '/data',
          labels: { kept: '1' },
          driverOptions: { type: 'tmpfs', device: 'tmpfs' },
        },
        { type: 'bind', source: '/srv/made', target: '/made', createHostPath: true, readOnly: true },
        { type: 'tmpfs', target: '/scratch', sizeBytes: 1 << 20 },
      ],
      limits: { cpus: 0.5, memoryBytes: 64 << 20, pids: 50 },
      reservations: { memoryBytes: 1024 },
    });
    const peer = box('peer', { networks: [{ name: 'demo_back', aliases: [], internal: true }] });
    node.assign(web, peer);
    const { ports, containerId } = await node.reaches('web', { state: 'running', up: true });
    await node.reaches('peer', { up: true });

    expect(ports).toEqual([{ target: 80, protocol: 'tcp', published: expect.any(Number) }]);
    expect(await eventually(() => httpGet(`http://${lab.address('n1')}:${ports[0].published}/`))).toBe('1');
    expect(await docker('exec', containerName(peer), 'wget', '-qO-', 'http://api/')).toBe('1');
    expect(await inspect('demo_web.web.web')).toMatchObject({
      Id: containerId,
      Config: { Labels: { mine: 'yes', 'berth.node': 'n1', 'berth.task': 'web', 'berth.service': 'demo_web' } },
      HostConfig: { RestartPolicy: { Name: 'no' }, NanoCpus: 5e8, Memory: 64 << 20, PidsLimit: 50 },
    });
    expect(existsSync(lab.path('n1', 'srv/made'))).toBe(true);

    node.assign();
    await eventually(() => node.runtime.isClear());
    expect(await docker('ps', '-aq', '-f', `label=berth.cluster=${node.clusterId}`)).toBe('');
    expect(await docker('network', 'ls', '-q', '-f', 'name=demo_')).toBe('');
    expect(await inspect('demo_data')).toMatchObject({ Labels: { kept: '1' }, Options: { type: 'tmpfs' } });
  });

  test('that cannot start is rejected with the cause, and with no environment value', async () => {
    const node = await startRuntime();
    const port = (published, hostIp) => ({ ports: [{ target: 80, published, hostIp, protocol: 'tcp', mode: 'host' }] });
    await docker('run', '-d', '-p', '8081:80', BOX_1, ...idle());
    const listener = lab.spawn('n1', ['busybox', 'httpd', '-f', '-p', '8082']);
    onTestFinished(() => void listener.kill());
    await eventually(() => lab.output('n1', ['sh', '-c', 'busybox netstat -ltn | grep :8082']));
    const cases = [
      [{ image: `${REGISTRY}/nothing` }, /^image \S+\/nothing:latest was not found/],
      [{ image: `${REGISTRY}/Upper:1` }, /not a valid image name/],
      [{ command: ['nonesuch'] }, /^executable "nonesuch" not found in the image$/],
      [{ command: ['/no/such'] }, /^executable "\/no\/such" not found/],
      [{ command: ['/www/index.html'] }, /is not executable$/],
      [{ command: undefined }, /no default command/],
      [port(8081), /^host port 8081 is already in use by another container$/],
      [port(8082), /^host port 8082 is already in use on the node$/],
      [port(8083, '10.77.0.99'), /no such address$/],
      [{ mounts: [{ type: 'volume', source: 'absent', target: '/v', external: true }] }, /^external volume absent /],
      [{ networks: [{ name: 'absent', aliases: [], external: true }] }, /^external network absent /],
      [{ mounts: [{ type: 'bind', source: '/srv/absent', target: '/v' }] }, /^bind path \/srv\/absent does not exist/],
      [{ environment: { KEY: 'hunter2\0' } }, /"KEY" .* NUL/],
      [{ environment: { KEY: 'hunter2' }, stopSignal: 'hunter2' }, /^can't create the container: .*\*\*\*/],
    ];
    node.assign(...cases.map(([container], index) => box(`bad${index}`, container)));
    for (const [index, [, reason]] of cases.entries()) {
      await node.reaches(`bad${index}`, { state: 'rejected', reason: expect.stringMatching(reason) });
    }
    expect(JSON.stringify([node.history, node.log.lines])).not.toContain('hunter2');
  });

  test('restarts in place, is made again after docker rm -f, and outlives the pruning of its network', async () => {
    const node = await startRuntime();
    const networks = [{ name: 'pruned_net', aliases: ['it'] }];
    node.assign(box('a', { networks, restart: { condition: 'any', delayMs: 1500 } }));
    const { containerId } = await node.reaches('a', { up: true });
    await docker('kill', containerId);
    await node.reaches('a', { state: 'running', up: false, exitCode: 137, crashes: 1 });
    await docker('network', 'rm', 'pruned_net');
    await node.reaches('a', { up: true, restarts: 1, containerId });
    expect((await inspect(containerId)).NetworkSettings.Networks.pruned_net.Aliases).toContain('it');
    await docker('rm', '-f', containerId);
    expect((await node.reaches('a', { up: true, restarts: 2 })).containerId).not.toBe(containerId);
  });

  test('is up only while healthy, and says what its check or the kernel held against it', async () => {
    const node = await startRuntime();
    const test = ['CMD-SHELL', 'test ! -e /tmp/sick || { echo "no login for $KEY"; exit 3; }'];
    const healthcheck = { test, intervalMs: 200, retries: 1 };
    node.assign(
      box('well', { healthcheck, environment: { KEY: 'hunter2' }, restart: { condition: 'none' } }),
      once('greedy', 'sleep 0.5; x=x; while :; do x=$x$x; done', { limits: { memoryBytes: 16 << 20 } }),
    );
    const { containerId } = await node.reaches('well', { state: 'running', up: true });
    expect(node.history).toContainEqual(
      expect.objectContaining({ id: 'well', state: 'starting', reason: 'waiting for its health check to pass' }),
    );
    await docker('exec', containerId, 'touch', '/tmp/sick');
    await node.reaches('well', { state: 'failed', reason: 'failed its health check (exit code 3: *** *** *** ***)' });
    await node.reaches('greedy', { state: 'failed', reason: 'killed: out of memory (its limit is 16 MiB)' });
  });

  test('is left to finish a slow start, by the next agent too, and is not restarted for a pause', async () => {
    const first = await startRuntime();
    const slow = box('slow', { healthcheck: { test: ['CMD', 'test', '-e', '/tmp/ok'], intervalMs: 500, retries: 1 } });
    const waiting = { state: 'starting', unhealthy: true, restarts: 0, reason: expect.stringContaining('given 30m') };
    first.assign(slow);
    const { containerId } = await first.reaches('slow', waiting);
    await eventually(async () => (await first.runtime.session().inspect(containerName(slow))).failingMs >= 500);
    await first.runtime.stop();
    const node = await startRuntime(first);
    node.assign(slow);
    await node.reaches('slow', waiting);
    await docker('exec', containerId, 'touch', '/tmp/ok');
    await node.reaches('slow', { up: true, restarts: 0 });
    await docker('pause', containerId);
    await node.reaches('slow', { up: false });
    await docker('unpause', containerId);
    await node.reaches('slow', { up: true, restarts: 0 });
    await docker('rm', '-f', containerId);
    node.assign();
    await eventually(() => node.runtime.isClear());
  });

  test.for(['its usual', "the engine's newest"])('has its MAC addresses and sysctls in %s API', async (which) => {
    const node = await startRuntime();
    const { ApiVersion } = await lab.engine('n1').version();
    if (which !== 'its usual') node.runtime.session().api.apiVersion = ApiVersion;
    const macs = ['02:42:0a:00:00:01', '02:42:0a:00:00:02'].slice(0, isOlder(ApiVersion, '1.44') ? 1 : 2);
    const networks = macs.map((macAddress, index) => ({ name: `${node.clusterId}_${index}`, aliases: [], macAddress }));
    const settings = { macAddress: '02:42:0a:00:00:03', sysctls: { 'net.ipv4.conf.eth0.log_martians': '1' } };
    const [lans, bridged] = [
      box('lans', { networks, restart: { condition: 'any', delayMs: 2000 } }),
      box('bridged', { networkMode: 'bridge', settings }),
    ];
    const read = async (of, files) => (await docker('exec', containerName(of), 'sh', '-c', `cat ${files}`)).split('\n');
    const MACS = '/sys/class/net/eth*/address';
    node.assign(lans, bridged);
    await node.reaches('bridged', { up: true });
    expect(await read(bridged, `${MACS} /proc/sys/net/ipv4/conf/eth0/log_martians`)).toEqual([
      settings.macAddress,
      '1',
    ]);
    const { containerId } = await node.reaches('lans', { up: true });
    expect((await read(lans, MACS)).sort()).toEqual(macs);

    await lab.engine('n1').getContainer(containerId).kill();
    await node.reaches('lans', { up: false });
    await lab.engine('n1').getNetwork(networks[0].name).remove();
    await node.reaches('lans', { up: true });
    expect((await read(lans, MACS)).sort()).toEqual(macs);
    node.assign();
    await eventually(() => node.runtime.isClear());
  });

  test('is stopped with its signal and grace before its successor takes the port', async () => {
    const node = await startRuntime();
    const ports = [{ target: 80, published: 8090, protocol: 'tcp', mode: 'host' }];
    const command = ['sh', '-c', 'trap "echo asked" USR1; echo ready; while :; do sleep 0.1; done'];
    const old = box('old', { ports, command, stopSignal: 'SIGUSR1', stopGraceMs: 1000 });
    node.assign(old);
    await node.read({ taskId: 'old', follow: true }, (lines) => lines.length > 0);
    node.assign({ ...old, desired: 'shutdown' }, box('new', { ports }));
    await node.reaches('new', { up: true, restarts: 0 });
    await node.reaches('old', { state: 'shutdown', exitCode: 137 });
    expect((await node.read({ taskId: 'old', follow: false })).map(({ text }) => text)).toEqual(['ready', 'asked']);
  });
});

test('a restarted agent keeps its containers and counts, reruns nothing, and leaves a committed copy alone', async () => {
  const first = await startRuntime();
  const tasks = [box('stays'), once('done', 'true'), once('late', 'sleep 600')];
  first.assign(...tasks);
  await docker('kill', (await first.reaches('stays', { up: true })).containerId);
  const { containerId } = await first.reaches('stays', { up: true, restarts: 1 });
  const done = await first.reaches('done', { state: 'complete', exitCode: 0 });
  const late = await first.reaches('late', { up: true });
  await first.runtime.stop();
  await docker('rm', done.containerId);
  await docker('kill', late.containerId);
  await docker('commit', '-p=false', containerId, 'copy:1');
  const copy = await docker('run', '-d', 'copy:1');
  onTestFinished(async () => void (await lab.output('n1', ['sh', '-c', `docker rm -f ${copy}; docker rmi copy:1`])));

  const second = await startRuntime(first);
  second.assign(box('stays', { environment: { LOOKS: 'different' } }), ...tasks.slice(1));
  await second.reaches('stays', { up: true, restarts: 1, containerId });
  await second.reaches('done', { state: 'complete', containerId: undefined });
  await second.reaches('late', { state: 'failed', exitCode: 137 });
  second.assign();
  await eventually(() => second.runtime.isClear());
  expect((await inspect(copy)).State.Running).toBe(true);
});

test('a log comes in whole lines by source, and is followed across restarts with no line twice', async () => {
  const node = await startRuntime();
  const long = 'head -c 70000 /dev/zero | tr "\\0" x; echo';
  const count = ['sh', '-c', 'echo >>/tmp/runs; wc -l </tmp/runs; exit 1'];
  node.assign(
    once('talks', `echo é; echo oops >&2; ${long}; printf unfinished`),
    box('counts', { command: count, restart: { condition: 'on-failure', maxAttempts: 2 } }),
  );
  const followed = await node.read({ taskId: 'counts', follow: true });
  expect(followed.map(({ text }) => text)).toEqual(['1', '2', '3']);
  await node.reaches('counts', { state: 'failed', reason: 'exited with code 1; gave up after 2 restarts' });
  expect(await node.read({ taskId: 'counts', follow: false, tail: 1 })).toEqual(followed.slice(2));
  const sinceMs = Date.parse(followed[0].time) + 1;
  expect(await node.read({ taskId: 'counts', follow: false, sinceMs })).toEqual(followed.slice(1));

  await node.reaches('talks', { state: 'complete' });
  const lines = await node.read({ taskId: 'talks', follow: false });
  const of = (source) => lines.filter((line) => line.source === source).map(({ text }) => text);
  expect(of('stdout')).toEqual(['é', 'x'.repeat(65_536), 'x'.repeat(70_000 - 65_536), 'unfinished']);
  expect(of('stderr')).toEqual(['oops']);
});

test('the log of a container with a terminal comes in whole lines too', async () => {
  const node = await startRuntime();
  const script = 'echo é; echo oops >&2; head -c 40000 /dev/zero | tr "\\0" x; echo; printf unfinished';
  node.assign(once('tty', script, { settings: { tty: true } }));
  await node.reaches('tty', { state: 'complete' });
  const lines = await node.read({ taskId: 'tty', follow: false });
  expect(lines.map(({ text }) => text)).toEqual(['é', 'oops', 'x'.repeat(40_000), 'unfinished']);
});

test('a container_name passes from a kept container to its successor, and a foreign container keeps its own', async () => {
  const node = await startRuntime();
  const settings = { containerName: 'db' };
  const [failed, next] = [once('one', 'echo kept; exit 1', { settings }), box('two', { settings })];
  node.assign(failed);
  await node.reaches('one', { state: 'failed' });
  const kept = { ...failed, desired: 'shutdown' };
  node.assign(kept, next);
  const { containerId } = await node.reaches('two', { up: true });
  expect((await inspect('db')).Id).toBe(containerId);
  expect(await node.read({ taskId: 'one', follow: false })).toMatchObject([{ text: 'kept' }]);
  await node.runtime.stop();

  const again = await startRuntime(node);
  again.assign(kept, next, box('rival', { settings }));
  await again.reaches('two', { up: true, containerId, restarts: 0 });
  await again.reaches('rival', { state: 'rejected', reason: 'its container_name db is in use by demo_web.two.two' });

  await docker('commit', 'db', 'copy-of-db');
  again.assign();
  await eventually(() => again.runtime.isClear());
  const foreign = await docker('create', '--name', 'db', 'copy-of-db');
  again.assign(box('three', { settings }));
  await again.reaches('three', { state: 'rejected', reason: expect.stringContaining("didn't make is named db") });
  expect((await inspect('db')).Id).toBe(foreign);
  await docker('rm', 'db');
  await docker('rmi', 'copy-of-db');
});

test('a task whose predecessor could not be renamed, or is being removed, gets its container_name in place', async () => {
  const node = await startRuntime();
  const named = (id) => box(id, { settings: { containerName: 'handed-on' } });
  const { api } = node.runtime.session();
  const rename = api.renameContainer.bind(api);
  const failures = [new ApiError(500, 'invalid output path: stat /var/lib/docker/containers/1: no such file')];
  api.renameContainer = (id, name) =>
    name === 'demo_web.first.first' && failures.length > 0 ? Promise.reject(failures.pop()) : rename(id, name);
  node.assign(named('first'));
  await node.reaches('first', { up: true });
  node.assign({ ...named('first'), desired: 'shutdown' }, named('second'));
  await node.reaches('second', { up: true, restarts: 0 });
  expect(failures).toEqual([]);
  // The old container's removal and the new one's start now begin together.
  node.assign(named('third'));
  const { containerId } = await node.reaches('third', { up: true, restarts: 0 });
  expect((await inspect('handed-on')).Id).toBe(containerId);
  node.assign();
  await eventually(() => node.runtime.isClear());
});

test('a task is never left in the namespaces of a container that is gone, be that ours or not', async () => {
  const node = await startRuntime();
  const restart = { condition: 'none' };
  const user = box('user', { networkMode: 'container:tunnel', shares: { pid: 'demo_init' }, restart });
  const init = box('init', {}, { service: 'demo_init' });
  const namespace = (kind, name) => docker('exec', name, 'readlink', `/proc/self/ns/${kind}`);
  const isInBoth = async (restarts) => {
    await node.reaches('user', { up: true, restarts, crashes: 0 });
    expect(await namespace('net', containerName(user))).toBe(await namespace('net', 'tunnel'));
    expect(await namespace('pid', containerName(user))).toBe(await namespace('pid', containerName(init)));
  };
  const runTunnel = () => docker('run', '-d', '--name', 'tunnel', BOX_1, ...idle());
  node.assign(user, init);
  await node.reaches('user', { reason: 'waiting for the container tunnel to run on this node, to share its network' });
  await runTunnel();
  await isInBoth(0);
  await docker('restart', 'tunnel');
  await isInBoth(1);
  await docker('kill', containerName(init));
  await isInBoth(2);
  await docker('rm', '-f', 'tunnel');
  await runTunnel();
  await isInBoth(3);
});

test('a hook that fails or hangs is reported, and so is a key that the engine is too old for', async () => {
  const node = await startRuntime();
  const fails = { command: ['sh', '-c', 'echo no $TOKEN; exit 4'], environment: { TOKEN: 'hunter2' } };
  const hangs = box('hangs', { stopGraceMs: 300, settings: { preStop: [{ command: ['sleep', '600'] }] } });
  node.assign(
    hangs,
    box('fails', { settings: { postStart: [fails] }, restart: { condition: 'none' } }),
    box('nobody', { settings: { user: 'nobody-here' } }),
    box('part', { mounts: [{ type: 'volume', source: 'whole', target: '/a', subpath: 'missing' }] }),
  );
  await node.reaches('fails', { state: 'failed', reason: 'its post_start hook failed (exit code 4: *** ***)' });
  await node.reaches('nobody', { state: 'rejected', reason: 'the image has no user nobody-here' });
  const isOld = Number.parseInt(node.statuses[0].facts.version, 10) < 26;
  await node.reaches('part', {
    state: 'rejected',
    reason: expect.stringMatching(isOld ? /needs Docker 26/ : /missing/),
  });
  await node.reaches('hangs', { up: true });
  node.assign({ ...hangs, desired: 'shutdown' });
  await node.reaches('hangs', { state: 'shutdown' });
  expect(node.log.lines.join()).toContain('its pre_stop hook did not end within');
});

test('an engine that hangs, stops and comes back costs no task a crash or a rejection', async () => {
  await resetLab();
  const node = await startRuntime();
  const db = box('db', { restart: { condition: 'on-failure', maxAttempts: 1 } });
  node.assign(db);
  const { containerId } = await node.reaches('db', { up: true });
  const away = { up: false, reason: expect.stringContaining("the Docker engine can't be reached") };

  const pid = Number(readFileSync(lab.path('n1', 'dockerd.pid'), 'utf8'));
  process.kill(pid, 'SIGSTOP');
  try {
    await node.reaches('db', { state: 'running', ...away });
  } finally {
    process.kill(pid, 'SIGCONT');
  }
  await node.reaches('db', { up: true, restarts: 0 });

  await lab.stopEngine('n1');
  node.assign(db, box('meanwhile'));
  await node.reaches('meanwhile', { state: 'assigned', ...away });
  expect(node.statuses.at(-1)).toEqual({ reachable: false, error: expect.any(String) });
  await lab.startEngine('n1');
  await node.reaches('db', { up: true, restarts: 1, containerId });
  await node.reaches('meanwhile', { up: true });
  expect(node.history.filter(({ crashes }) => crashes > 0)).toEqual([]);
});
