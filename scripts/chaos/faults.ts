import { readFile, rename } from 'node:fs/promises';
import { HELPER_TITLE } from '../../agent/hooks/network/helper/protocol.ts';
import { RUN_FOLDER, WIREGUARD } from '../../agent/hooks/network/layout.ts';
import { DEFAULT_TUNNEL_PORT } from '../../manager/core/network/addresses.ts';
import { DEFAULT_PORT } from '../../shared/util/address.ts';
import { ETCD_PORTS, MANAGER_DISK, type Role, type Site } from './site.ts';

export type Heal = () => unknown;

export interface Fault {
  name: string;
  /** Whose host it strikes. Faults of one lane take turns, and the lanes run side by side. */
  lane: 'manager' | 'etcd' | 'node' | 'network' | 'clock';
  needsEtcd?: boolean;
  /** It always strikes the leader's host. */
  isLeaders?: boolean;
  /** `amount` is a seeded number, for the fault that has a size. */
  strike(site: Site, host: string, amount: number): Promise<Heal>;
}

type Strike = Fault['strike'];

const DAY_MS = 86_400_000;
const JUMPS_MS = [90_000, -90_000, 3_600_000, -3_600_000, 40 * DAY_MS, -40 * DAY_MS, -3650 * DAY_MS];

const kill =
  (role: Role): Strike =>
  async (site, host) => {
    await site.victim(role, host).kill();
    return () => site.victim(role, host).start();
  };

const pause =
  (role: Role): Strike =>
  async (site, host) => {
    site.victim(role, host).signal('SIGSTOP');
    return () => site.victim(role, host).signal('SIGCONT');
  };

/** Drops a TCP port's packets both ways: of the connections that the host makes, that it takes, or both. */
const partition =
  (table: string, port: number, ...sides: ('made' | 'taken')[]): Strike =>
  async ({ lab }, host) => {
    const rules = (made: string, taken: string): string =>
      sides.map((side) => `tcp ${side === 'made' ? made : taken} ${port} drop;`).join(' ');
    // On the way out after the socket has let go of it, so that the sender sees no error, as on a real network.
    const input = `table inet chaos_${table} {
      chain arriving { type filter hook input priority -400; ${rules('sport', 'dport')} }
      chain leaving { type filter hook postrouting priority 400; ${rules('dport', 'sport')} }
    }\n`;
    await lab.output(host, ['nft', '-f', '-'], { input });
    return () => lab.output(host, ['nft', 'delete', 'table', 'inet', `chaos_${table}`]);
  };

const jump =
  (role: Role): Strike =>
  async (site, host, amount) => {
    site.setClock(role, host, JUMPS_MS[amount % JUMPS_MS.length] ?? 0);
    return () => site.setClock(role, host, 0);
  };

/** Strikes the host and those after it. */
const several =
  (count: number, strike: Strike): Strike =>
  async (site, host, amount) => {
    const hosts = [...site.hosts, ...site.hosts].slice(site.hosts.indexOf(host)).slice(0, count);
    const heals = await Promise.all(hosts.map((each) => strike(site, each, amount)));
    return () => Promise.all(heals.map((heal) => heal()));
  };

const fillDisk: Strike = async ({ lab }, host) => {
  const filler = `${MANAGER_DISK}/filler`;
  const { stderr } = await lab.run(host, ['dd', 'if=/dev/zero', `of=${filler}`, 'bs=1M', 'count=256']);
  if (!stderr.includes('No space left')) throw new Error(`the disk did not fill: ${stderr}`);
  return () => lab.output(host, ['rm', filler]);
};

const restartOnFullDisk: Strike = async (site, host, amount) => {
  const makeRoom = await fillDisk(site, host, amount);
  await site.victim('manager', host).kill();
  site.victim('manager', host).start();
  return makeRoom;
};

const killEngine: Strike = async ({ lab }, host) => {
  await lab.stopEngine(host, 'SIGKILL');
  return () => lab.startEngine(host);
};

const pauseEngine: Strike = async ({ lab }, host) => {
  const pid = Number(await readFile(lab.path(host, 'dockerd.pid'), 'utf8'));
  process.kill(pid, 'SIGSTOP');
  return () => process.kill(pid, 'SIGCONT');
};

const hideEngine: Strike = async ({ lab }, host) => {
  const socket = lab.socket(host);
  await rename(socket, `${socket}.away`);
  return () => rename(`${socket}.away`, socket);
};

const unplug: Strike = async ({ lab }, host) => {
  await lab.cut(host);
  return () => lab.heal(host);
};

const blockTunnel: Strike = async ({ lab }, host) => {
  const chain = `chain arriving { type filter hook input priority -400; udp dport ${DEFAULT_TUNNEL_PORT} drop; }`;
  await lab.output(host, ['nft', `table inet chaos_tunnel { ${chain}; }`]);
  return () => lab.output(host, ['nft', 'delete table inet chaos_tunnel']);
};

/** Damage that the agent has to repair. The script may find it done already, while an agent is down. */
const damage =
  (script: string): Strike =>
  async ({ lab }, host) => {
    await lab.run(host, ['sh', '-c', script]);
    return () => undefined;
  };

/** A stale pid file may name any process by now, so the command line is checked. */
const killByFile = (files: string, mark: string): Strike =>
  damage(`cd ${RUN_FOLDER} && for pid in $(cat ${files}); do grep -q ${mark} /proc/$pid/cmdline && kill -9 $pid; done`);

const { clientPort, peerPort } = ETCD_PORTS;

export const FAULTS: Fault[] = [
  { lane: 'manager', name: 'kill a manager', strike: kill('manager') },
  { lane: 'manager', name: 'pause a manager', strike: pause('manager') },
  {
    lane: 'manager',
    name: 'cut a manager off from agents and clients',
    strike: partition('api', DEFAULT_PORT, 'taken'),
  },
  { lane: 'manager', name: "fill a manager's disk", strike: fillDisk },
  { lane: 'manager', name: 'restart a manager on a full disk', strike: restartOnFullDisk },
  {
    lane: 'manager',
    name: 'cut a manager off from etcd',
    needsEtcd: true,
    strike: partition('store', clientPort, 'made'),
  },
  { lane: 'manager', name: 'kill every manager', needsEtcd: true, strike: several(3, kill('manager')) },
  { lane: 'etcd', name: 'kill an etcd member', needsEtcd: true, strike: kill('etcd') },
  { lane: 'etcd', name: 'pause an etcd member', needsEtcd: true, strike: pause('etcd') },
  {
    lane: 'etcd',
    name: 'cut an etcd member off',
    needsEtcd: true,
    strike: partition('peers', peerPort, 'made', 'taken'),
  },
  { lane: 'etcd', name: 'kill two etcd members', needsEtcd: true, strike: several(2, kill('etcd')) },
  { lane: 'node', name: 'kill an agent', strike: kill('agent') },
  { lane: 'node', name: 'pause an agent', strike: pause('agent') },
  { lane: 'node', name: 'cut an agent off from the managers', strike: partition('agent', DEFAULT_PORT, 'made') },
  { lane: 'node', name: 'kill dockerd', strike: killEngine },
  { lane: 'node', name: 'pause dockerd', strike: pauseEngine },
  { lane: 'node', name: "take dockerd's socket away", strike: hideEngine },
  { lane: 'node', name: 'unplug a host', strike: unplug },
  { lane: 'network', name: "block a node's tunnel port", strike: blockTunnel },
  { lane: 'network', name: 'delete the WireGuard device', strike: damage(`ip link delete ${WIREGUARD}`) },
  { lane: 'network', name: 'kill the network helper', strike: killByFile('helper.pid', HELPER_TITLE) },
  { lane: 'network', name: 'kill keepalived', strike: killByFile('vrrp.pid keepalived.pid', RUN_FOLDER) },
  { lane: 'clock', name: "jump the leader's clock", isLeaders: true, strike: jump('manager') },
  { lane: 'clock', name: "jump an agent's clock", strike: jump('agent') },
];
