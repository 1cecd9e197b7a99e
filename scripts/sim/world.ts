import type { Write } from '../../manager/store/store.ts';
import { Dice } from './dice.ts';
import { Disk } from './fakes/disk.ts';
import { Time } from './fakes/time.ts';
import type { Host } from './host.ts';
import { Journal, type Violation } from './journal.ts';
import type { Manager } from './manager.ts';
import type { Fault } from './scenario.ts';
import { type Commit, nameOf, Stored } from './stored.ts';

/** What both families of scenarios run on: a manager and its hosts, and the faults that can befall them. */
export abstract class World<Operation> {
  readonly time = new Time();
  readonly stored = new Stored();
  readonly journal: Journal;
  readonly disk: Disk;
  abstract readonly manager: Manager;
  abstract readonly hosts: Host[];
  /** When the last of the faults so far ends. */
  calmAtMs = 0;

  constructor(seed: number, keepsStory: boolean) {
    this.journal = new Journal(this.time, keepsStory);
    this.disk = new Disk(this.time, new Dice(`${seed} disk`), {
      flushed: (writes) => this.flushed(writes),
      failed: () => this.journal.reach('a commit fails'),
    });
  }

  abstract perform(operation: Operation): void;
  /** What is wrong, if the cluster has had time since the last fault. */
  abstract faultsAtRest(): Iterable<Violation>;
  protected abstract committed(commit: Commit): void;

  start(): void {
    this.manager.start();
    for (const host of this.hosts) this.time.after(100, () => host.start());
  }

  protected disturb(forMs: number): void {
    this.calmAtMs = Math.max(this.calmAtMs, this.time.elapsedMs + forMs);
  }

  /** A crash at a commit begins only when there is one. */
  protected inflict(fault: Fault, onBegin: () => void): void {
    const { disk, manager } = this;
    const forMs = 'forMs' in fault ? fault.forMs : 0;
    const hosts = this.hosts.filter(({ name }) => !('host' in fault) || name === fault.host);
    const begin = (): void => {
      onBegin();
      this.disturb(forMs);
    };
    if (fault.type === 'crash-manager') {
      const spring = (): void => {
        begin();
        manager.crash(forMs, fault.isSilent);
      };
      if (fault.at === 'once') spring();
      else disk.trap = { at: fault.at, spring };
      return;
    }
    begin();
    if (fault.type === 'disk') disk[fault.is].cast(forMs);
    else for (const host of hosts) harm(host, fault);
  }

  private flushed(writes: Write[]): void {
    const { stored, journal } = this;
    const commit = stored.take(writes);
    for (const { message } of commit.events) journal.tell(() => `event: ${message}`);
    for (const { after: task } of commit.tasks) {
      journal.tell(() => {
        const { state, up, reason = '' } = task.status;
        const where = stored.nodes.get(task.nodeId ?? '')?.name ?? 'no node';
        const spec = `${task.spec.container.image} ${task.spec.id.slice(0, 4)}`;
        return `stored: ${nameOf(task)} (${spec}) on ${where}, wanted ${task.desired}, is ${state}${up ? ' up' : ''} ${task.stopReason ?? reason}`;
      });
    }
    this.committed(commit);
  }
}

function harm(host: Host, fault: Exclude<Fault, { type: 'crash-manager' | 'disk' }>): void {
  const { cable, engine } = host;
  switch (fault.type) {
    case 'isolate-manager':
    case 'partition': {
      const way = 'way' in fault ? fault.way : 'both';
      for (const spell of way === 'both' ? [cable.toAgent, cable.toManager] : [cable[way]]) spell.cast(fault.forMs);
      break;
    }
    case 'reset-connection':
      for (const socket of [...cable.sockets]) socket.reset();
      break;
    case 'end-agent':
      host.endAgent(fault.how, fault.forMs);
      break;
    case 'power-cut':
      host.cutPower(fault.forMs);
      break;
    case 'engine':
      if (fault.is === 'refusing') engine.refusing.cast(fault.forMs);
      else host.loseEngine(fault.forMs, fault.is === 'stopped' ? 0 : undefined);
      break;
    case 'kill-container': {
      const running = engine.running();
      const victim = running[fault.index % running.length];
      if (victim) engine.exit(victim, 137);
      break;
    }
    case 'refit':
      host.refit(fault);
      break;
  }
}
