import { type RunningAgent, runAgent } from '../../agent/agent.ts';
import type { Wire } from '../../agent/connection/wire.ts';
import type { HostContext } from '../../agent/hooks/context.ts';
import type { TaskHook } from '../../agent/hooks/task-hook.ts';
import type { Membership } from '../../agent/host-hooks.ts';
import { IDENTITY_FILE, newPendingJoin } from '../../agent/identity/identity.ts';
import { joinNode } from '../../manager/core/commands/nodes.ts';
import type { Token } from '../../manager/core/state/records.ts';
import { REMOVED } from '../../manager/dispatcher/dispatcher.ts';
import { type Credential, encodeToken } from '../../shared/api/token.ts';
import type { Device, Fingerprint } from '../../shared/model/node.ts';
import { messageOf, Refusal } from '../../shared/util/errors.ts';
import { VERSION } from '../../shared/util/version.ts';
import { Dice } from './dice.ts';
import { agentFolder } from './fakes/disk.ts';
import { type Container, FakeEngine } from './fakes/engine.ts';
import { Cable } from './fakes/network.ts';
import { fromOldAgent, OLD_VERSION, toOldAgent } from './fakes/old-agent.ts';
import type { Storage } from './fakes/storage.ts';
import { Life, Spell, type Time } from './fakes/time.ts';
import type { Journal } from './journal.ts';
import { logInto, MANAGER_ADDRESS, type Manager } from './manager.ts';

export const GIB = 1024 ** 3;
export const GPU_GIB = 8;

const RESTART_MS = 5000;
const REMOVED_MESSAGE = 'message' in REMOVED && REMOVED.message;
const JOIN = encodeToken({ managers: [MANAGER_ADDRESS], caHash: 'ca', secret: 'join' });
const TOKEN: Token = { id: 'join', name: 'join', kind: 'agent', secretHash: '', createdAtMs: 0 };

export interface Hardware {
  memoryGib: number;
  gpus: number;
}

export interface HostPlan extends Hardware {
  name: string;
  labels: Record<string, string>;
  isOld: boolean;
  /** It joins as the manager's own host does. It still fails apart from the manager. */
  isManager?: boolean;
  /** Its volumes then move as archives. */
  lacksRsync?: boolean;
}

export interface HostParts {
  seed: string;
  time: Time;
  journal: Journal;
  manager: Manager;
  starting(host: Host, container: Container): void;
  changed(host: Host, container: Container): void;
  /** Left out, with the next: containers mount nothing, and the agent has no code for volumes and leases. */
  storage?: Storage;
  openHooks?(
    host: Host,
    agent: Pick<HostContext, 'state' | 'log'> & { clock: Life },
    member: Membership,
  ): Promise<TaskHook[]>;
}

/** A machine: its hardware, engine, cable and disk, and the production agent, started again whenever it ends. */
export class Host {
  readonly name: string;
  readonly plan: HostPlan;
  readonly address: string;
  readonly engine: FakeEngine;
  readonly cable: Cable;
  /** The name that the agent joins with. */
  nodeName: string;
  hardware: Hardware;
  isOld: boolean;
  /** This run of the agent has reached a manager. */
  hasConnected = false;
  /** Since when the agent and the engine have both been there without a break. */
  soundSinceMs = 0;
  /** Lasts until the next power cut. */
  boot: Life;
  private readonly parts: HostParts;
  private readonly dice: Dice;
  private readonly files = new Map<string, string>();
  private readonly downtime: Spell;
  private life: Life;
  private agent: RunningAgent | undefined;
  private probeAgain: ((which: 'cheap') => void) | undefined;
  private isUpgradeDue = false;
  private token = TOKEN;
  private identities = 0;

  constructor(plan: HostPlan, parts: HostParts) {
    const { seed, time, journal } = parts;
    this.name = plan.name;
    this.nodeName = plan.name;
    this.plan = plan;
    this.address = `10.0.0.${plan.name.slice(1)}`;
    this.boot = new Life(time);
    this.parts = parts;
    this.hardware = plan;
    this.isOld = plan.isOld;
    this.dice = new Dice(`${seed} ${plan.name}`);
    this.cable = new Cable(time, new Dice(`${seed} ${plan.name} cable`));
    this.engine = new FakeEngine(
      time,
      new Dice(`${seed} ${plan.name} engine`),
      {
        starting: (container) => parts.starting(this, container),
        changed: (container) => {
          const { name, status, health } = container.view;
          journal.tell(() => `${plan.name}'s engine: ${name} is ${status} ${health ?? ''}`);
          parts.changed(this, container);
        },
      },
      parts.storage,
    );
    this.life = new Life(time);
    this.downtime = new Spell(time, () => this.start());
  }

  get gpuIds(): string[] {
    return Array.from({ length: this.hardware.gpus }, (_, index) => `GPU-${this.name}-${index}`);
  }

  get hasAgent(): boolean {
    return this.agent !== undefined;
  }

  start(): void {
    const { journal, manager, time, openHooks } = this.parts;
    const { nodeName: name, dice } = this;
    this.kill(false);
    const life = new Life(time);
    this.life = life;
    this.hasConnected = false;
    this.isOld &&= !this.isUpgradeDue;
    if (!this.files.has(IDENTITY_FILE))
      this.files.set(
        IDENTITY_FILE,
        JSON.stringify(newPendingJoin(`${name}-${++this.identities}`.padEnd(32, '-'), 'ca')),
      );
    const fail = (error: unknown): void => {
      // A node that was removed, or whose join was refused, is started again with the cluster's token.
      const isRefused = error instanceof Refusal || messageOf(error) === REMOVED_MESSAGE;
      if (!isRefused) journal.violate('throws', `${name}'s agent gave up: ${messageOf(error)}`);
      else if (life.isAlive) this.downtime.cast(RESTART_MS);
      this.token = TOKEN;
    };
    const role = this.plan.isManager ? 'manager' : 'worker';
    const own = { state: agentFolder(this.files, life, dice), clock: life, log: logInto(journal, name) };
    runAgent(
      { join: JOIN, name, labels: this.plan.labels },
      {
        ...own,
        openTaskHooks: async (member) => openHooks?.(this, own, member) ?? [],
        hostname: this.name,
        postJoin: (_credential, request) => manager.submit((tx) => joinNode(tx, request, { ...this.token, role })),
        engine: this.engine.client(life),
        dial: (credential, signal) => this.dial(life, credential, signal),
        probes: { host: { covers: ['cpus', 'memoryBytes', 'devices'], isCheap: true, find: async () => this.probe() } },
        config: { current: { reserved: {} }, reload: async () => false },
        schedule: (tick) => {
          this.probeAgain = tick;
          return () => undefined;
        },
        random: () => dice.next(),
        instance: dice.id(),
        version: this.isOld ? OLD_VERSION : VERSION,
      },
    ).then((agent) => {
      this.agent = agent;
      return agent.failed.then(fail);
    }, fail);
  }

  /** `upgrade` is a clean stop, after which the agent is of this release. */
  endAgent(how: 'crash' | 'stop' | 'upgrade', forMs: number): void {
    this.isUpgradeDue ||= how === 'upgrade';
    if (how === 'crash') this.kill(false);
    else void this.agent?.stop();
    this.agent = undefined;
    this.downtime.cast(forMs);
    this.beUnsound(forMs);
  }

  /** Deletes the agent's data directory. `replaces` is the secret's hash of the node whose place it may then take. */
  wipe(forMs: number, nodeName: string, replaces?: string): void {
    this.endAgent('crash', forMs);
    this.files.clear();
    this.nodeName = nodeName;
    this.token = replaces ? { ...TOKEN, replaces } : TOKEN;
  }

  cutPower(forMs: number): void {
    this.kill(true);
    this.boot.isAlive = false;
    this.boot = new Life(this.parts.time);
    this.parts.storage?.losePower();
    // The engine and the agent come back in either order.
    this.loseEngine(forMs + this.dice.between(-500, 1500), 255);
    this.cable.toAgent.cast(forMs);
    this.downtime.cast(forMs);
  }

  loseEngine(forMs: number, exitCode: number | undefined): void {
    this.engine.goAway(forMs, exitCode);
    this.beUnsound(forMs);
  }

  refit(hardware: Hardware): void {
    this.hardware = hardware;
    this.life.after(this.dice.between(0, 2000), () => this.probeAgain?.('cheap'));
  }

  private beUnsound(forMs: number): void {
    this.soundSinceMs = Math.max(this.soundSinceMs, this.parts.time.elapsedMs + forMs);
  }

  private kill(isSilent: boolean): void {
    this.life.isAlive = false;
    this.agent = undefined;
    this.probeAgain = undefined;
    for (const socket of this.cable.sockets.filter(({ isOpen }) => isOpen)) {
      if (isSilent) socket.vanish();
      else socket.destroy();
    }
  }

  private probe(): Fingerprint {
    const attributes = { memory: `${GPU_GIB}GiB` };
    const devices = this.gpuIds.map(
      (id): Device => ({ vendor: 'nvidia', type: 'gpu', model: 'RTX', id, healthy: true, attributes }),
    );
    return { cpus: 4, memoryBytes: this.hardware.memoryGib * GIB, networks: ['bridge'], devices };
  }

  private async dial(life: Life, { secret }: Credential, signal: AbortSignal): Promise<Wire> {
    const { cable, isOld } = this;
    await life.sleep(cable.latencyMs());
    if (cable.isCut || signal.aborted || !this.parts.manager.running) throw UNREACHABLE;
    const socket = cable.connect();
    this.hasConnected = true;
    this.parts.manager.accept(secret, socket.peer, isOld ? toOldAgent : (message) => message);
    return {
      address: MANAGER_ADDRESS,
      localAddress: this.address,
      listen(listener) {
        socket.onMessage = listener.message;
        socket.onClose = () => listener.closed('it closed the connection');
      },
      send: (text) => socket.send(isOld ? fromOldAgent(text) : text),
      end: async () => socket.close(),
      destroy: () => socket.destroy(),
    };
  }
}

const UNREACHABLE = new Error("the manager can't be reached");
