import { once } from 'node:events';
import { mkdtemp } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { WebSocket } from 'ws';
import type { NewToken, ServiceView } from '../../shared/api/schemas.ts';
import { decodeToken, newSecret } from '../../shared/api/token.ts';
import { ManagerClient } from '../../shared/client/client.ts';
import { dialManager } from '../../shared/client/dial.ts';
import { JOIN_PATH } from '../../shared/protocol/messages.ts';
import { VERSION } from '../../shared/util/version.ts';
import { Dice } from '../sim/dice.ts';
import { compile, deploy } from './changes.ts';
import { Loopback } from './loopback.ts';
import { insist, settle } from './report.ts';
import type { Settings } from './settings.ts';

const TASKS = 10_000;
const NODES = 100;

const since = (startMs: number): string => `${((performance.now() - startMs) / 1000).toFixed(1)} s`;

/** Joins as a node that says of each task at once that it runs, or has stopped. */
async function pretendNode({ credential, admin }: Loopback, joiner: ManagerClient, name: string): Promise<WebSocket> {
  const secret = newSecret();
  const { clusterId } = await joiner.call<{ clusterId: string }>('POST', JOIN_PATH, { name, labels: {}, secret });
  const { socket } = await dialManager({ ...credential, managers: [admin.address ?? ''], timeoutMs: 5000 });
  const headers = { authorization: `Bearer ${secret}` };
  const wire = new WebSocket('ws://manager/v1/agent', { createConnection: () => socket, headers });
  const send = (message: object): void => wire.send(JSON.stringify(message));
  await once(wire, 'open');
  const pulse = setInterval(() => send({ type: 'heartbeat' }), 1000);
  wire.on('error', () => undefined).on('close', () => clearInterval(pulse));
  wire.on('message', (data) => {
    const { tasks = [] } = JSON.parse(String(data)) as { tasks?: { id: string; desired: string }[] };
    const reports = tasks.map(({ id, desired }) =>
      desired === 'running' ? { id, state: 'running', up: true } : { id, state: 'shutdown' },
    );
    if (reports.length > 0) send({ type: 'reports', reports });
  });
  const fingerprint = {
    cpus: 64,
    networks: ['bridge'],
    memoryBytes: 2 ** 38,
    drivers: { docker: { detected: true, healthy: true } },
  };
  const facts = { hostname: name, address: '127.0.0.1', fingerprint };
  send({ type: 'hello', instance: name, version: VERSION, clusterId, epoch: 0, facts, taskIds: [] });
  return wire;
}

async function failOver(site: Loopback, how: 'killed' | 'frozen', dice: Dice, what = ''): Promise<void> {
  const { victim } = await site.leader();
  const service = { image: 'box', environment: { RUN: dice.id() } };
  const change = deploy(site.admin, await compile(site.settings.folder, 'probe', { services: { service } }));
  // Any moment between two renewals of the lease.
  await sleep(dice.between(1000, 2000));
  const startMs = performance.now();
  if (how === 'killed') await victim.kill();
  else victim.signal('SIGSTOP');
  await insist(change.send);
  site.report.say(`A deploy works ${since(startMs)} after the leader${what} was ${how}.`);
  await victim.kill();
  victim.start();
  // Its lease is gone by now, so the list of managers can't show it as up before it is.
  await site.leader();
}

async function deployMany(site: Loopback): Promise<void> {
  const { admin, report } = site;
  const { epoch } = await site.leader();
  const lagging = async (): Promise<string[]> =>
    (await admin.call<ServiceView[]>('GET', '/v1/services'))
      .filter(({ running, desired }) => running < desired)
      .map(({ name, running, reason }) => `${name} has ${running} tasks running: ${reason}`);
  const service = { image: 'box', deploy: { replicas: TASKS } };
  const change = deploy(admin, await compile(site.settings.folder, 'many', { services: { service } }));
  const startMs = performance.now();
  await change.send();
  const acknowledged = since(startMs);
  report.fail(...(await settle(lagging, 120_000)));
  if (!report.isClean) return;
  report.say(
    `${TASKS} tasks on ${NODES} nodes are acknowledged after ${acknowledged}, and run after ${since(startMs)}.`,
  );
  if ((await site.leader()).epoch !== epoch) report.fail('the leader lost its lease to a large deploy');
}

async function withManyTasks(site: Loopback, dice: Dice): Promise<void> {
  await site.leader();
  const { token } = await site.admin.call<NewToken>('POST', '/v1/tokens', { kind: 'agent' });
  const joiner = new ManagerClient(decodeToken(token));
  const wires: WebSocket[] = [];
  try {
    while (wires.length < NODES) wires.push(await pretendNode(site, joiner, `node${wires.length}`));
    await deployMany(site);
    await failOver(site, 'killed', dice, ` of ${TASKS} tasks`);
  } finally {
    joiner.close();
    for (const wire of wires) wire.terminate();
  }
}

/** Times failovers and a large deploy, each round on two new managers and a new etcd of three, with default settings. */
export async function measure(settings: Settings): Promise<boolean> {
  const dice = new Dice(`${settings.seed} measure`);
  for (let round = 0; round < settings.measurements; round++) {
    const folder = await mkdtemp(`${settings.folder}/round-`);
    const isClean = await Loopback.run({ ...settings, folder }, 3, async (site) => {
      await failOver(site, 'killed', dice);
      await failOver(site, 'frozen', dice);
      await withManyTasks(site, dice);
    });
    if (!isClean) return false;
  }
  return true;
}
