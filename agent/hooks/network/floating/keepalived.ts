// The keepalived process that holds this node's floating addresses. It outlives the agent.

import type { ChildProcess } from 'node:child_process';
import { mkdir, rm, writeFile } from 'node:fs/promises';
import { setTimeout as sleep } from 'node:timers/promises';
import { writePrivateFile } from '../../../../shared/util/fs.ts';
import { startDetached } from '../../../util/detached.ts';
import { textOf } from '../../../util/host-files.ts';
import { runningPid, signal, unlessRefused } from '../../../util/programs.ts';
import { batch } from '../kernel/batches.ts';
import { links } from '../kernel/devices.ts';
import { FLOATING_LABEL, KEEPALIVED_CONFIG, RUN_FOLDER } from '../layout.ts';
import type { Lan } from '../underlay.ts';

const PID_FILES = { parent: `${RUN_FOLDER}/keepalived.pid`, vrrp: `${RUN_FOLDER}/vrrp.pid` };
const FITNESS_FILE = `${RUN_FOLDER}/fitness`;
const STOP_WAIT_MS = 5000;

/**
 * How many steps a node's VRRP priority is lowered. Fit nodes are equal, so one that returns takes nothing over, and an
 * unfit node still holds an address that no better one can.
 */
const PENALTIES = { fit: 0, drained: 1, sick: 2 };
export type Fitness = keyof typeof PENALTIES;

export interface Instance {
  address: string;
  routerId: number;
  lan: Lan;
  /** The other nodes' addresses on that LAN. */
  peers: string[];
}

function instanceText({ address, routerId, lan, peers }: Instance): string {
  // With no peer, keepalived would fall back to multicast, and disturb a router that uses the same id.
  const unicastPeers = peers.length > 0 ? peers : [address];
  // Equal nodes take over at the same instant, and the loser may announce itself last. So the winner repeats after 1 s.
  // When a split LAN heals, the holder that gives way says so, or the winner would not know to announce itself again.
  return `vrrp_instance berth_${routerId} {
  state BACKUP
  interface "${lan.device}"
  virtual_router_id ${routerId}
  priority 200
  advert_int 0.5
  garp_master_delay 1
  garp_lower_prio_delay 1
  garp_master_refresh 60
  higher_prio_send_advert true
  unicast_src_ip ${lan.ownAddress}
  unicast_peer {
    ${unicastPeers.join('\n    ')}
  }
  virtual_ipaddress {
    ${address}/32 label ${FLOATING_LABEL}
  }
  track_file {
    fitness
  }
}
`;
}

function configText(instances: Instance[]): string {
  return `# Written by Berth's agent, which replaces it.
global_defs {
  router_id berth
  vrrp_version 3
}
track_file fitness {
  file ${FITNESS_FILE}
  weight -50
}
${instances.map(instanceText).join('')}`;
}

/** keepalived watches the file. Nothing is written on a node with no floating address. */
export async function setFitness(fitness: Fitness, isStarting = false): Promise<void> {
  const [before, text] = [textOf(FITNESS_FILE), `${PENALTIES[fitness]}\n`];
  if (text !== before && (before || isStarting)) await writeFile(FITNESS_FILE, text);
}

/** A keepalived that was killed leaves its addresses behind. */
async function removeLeftAddresses(): Promise<void> {
  const commands = (await links()).flatMap(({ ifname, addr_info = [] }) =>
    addr_info
      .filter(({ label }) => label === FLOATING_LABEL)
      .map(({ local }) => `address delete ${local}/32 dev ${ifname}`),
  );
  await batch('ip', commands).catch(unlessRefused);
}

export class Keepalived {
  /** Why the process that this agent last started has ended, until another one runs. */
  error: string | undefined;
  private child: ChildProcess | undefined;

  /** Starts keepalived, or has it reload, if need be. */
  async ensure(instances: Instance[], fitness: Fitness): Promise<void> {
    const [pid, text] = [this.pid(), configText(instances)];
    const isChanged = text !== textOf(KEEPALIVED_CONFIG);
    if (isChanged) await mkdir(RUN_FOLDER, { recursive: true, mode: 0o700 });
    if (isChanged) await writePrivateFile(KEEPALIVED_CONFIG, text);
    await setFitness(fitness, true);
    if (pid === undefined) return this.start();
    this.error = undefined;
    if (isChanged) signal(pid, 'SIGHUP');
  }

  /** keepalived hands its addresses over as it stops. This costs one read if it never ran. */
  async stop(): Promise<void> {
    if (!textOf(KEEPALIVED_CONFIG)) return;
    await this.end();
    for (const file of [FITNESS_FILE, KEEPALIVED_CONFIG]) await rm(file, { force: true });
    this.error = undefined;
  }

  private pid(): number | undefined {
    return this.child?.pid ?? runningPid(PID_FILES.parent, KEEPALIVED_CONFIG);
  }

  private async end(): Promise<void> {
    const pids = (): number[] =>
      [this.pid(), runningPid(PID_FILES.vrrp, KEEPALIVED_CONFIG)].flatMap((pid) => pid ?? []);
    for (const pid of pids()) signal(pid, 'SIGTERM');
    for (let waitedMs = 0; pids().length > 0 && waitedMs < STOP_WAIT_MS; waitedMs += 50) await sleep(50);
    for (const pid of pids()) signal(pid, 'SIGKILL');
    for (const file of Object.values(PID_FILES)) await rm(file, { force: true });
    await removeLeftAddresses();
  }

  private async start(): Promise<void> {
    await this.end();
    const files = ['--use-file', KEEPALIVED_CONFIG, '--pid', PID_FILES.parent, '--vrrp_pid', PID_FILES.vrrp];
    const child = startDetached('keepalived', ['--dont-fork', '--vrrp', ...files]);
    const ended = (how: unknown): void => {
      if (this.child !== child) return;
      this.child = undefined;
      this.error = `keepalived has ended (${how}); the system log says why`;
    };
    child.on('error', ({ message }) => ended(message)).on('exit', (code, name) => ended(name ?? `exit code ${code}`));
    child.unref();
    this.child = child;
  }
}
