import type { Write } from '../../manager/store/store.ts';
import { messageOf } from '../../shared/errors.ts';
import { Copies } from './checks/copies.ts';
import { Data } from './checks/data.ts';
import { checkDurable, checkForwards, Promises } from './checks/history.ts';
import { Jobs } from './checks/jobs.ts';
import { Limits } from './checks/limits.ts';
import { Pace } from './checks/pace.ts';
import { Dice } from './dice.ts';
import { Disk } from './fakes/disk.ts';
import { Time } from './fakes/time.ts';
import { Host } from './host.ts';
import { Journal } from './journal.ts';
import { Manager } from './manager.ts';
import { commandOf } from './requests.ts';
import type { Fault, Operation, Request, Scenario } from './scenario.ts';
import { noteCommit, noteFault, noteStart } from './situations.ts';
import { nameOf, Stored } from './stored.ts';

/** A manager and its hosts, with the checks that watch them. */
export class Cluster {
  readonly time = new Time();
  readonly stored = new Stored();
  readonly limits = new Limits(this);
  readonly data = new Data(this);
  readonly journal: Journal;
  readonly disk: Disk;
  readonly manager: Manager;
  readonly hosts: Host[];
  /** The tasks whose container has been running, and healthy if it has a check. */
  readonly everUp = new Set<string>();
  /** When the last of the faults so far ends. */
  calmAtMs = 0;
  private readonly copies = new Copies(this);
  private readonly jobs = new Jobs(this);
  private readonly pace = new Pace(this);
  private readonly promises = new Promises();

  constructor(scenario: Scenario, keepsStory: boolean) {
    const { time, stored } = this;
    const seed = String(scenario.seed);
    const journal = new Journal(time, keepsStory);
    this.journal = journal;
    this.disk = new Disk(time, new Dice(`${seed} disk`), {
      flushed: (writes) => this.flushed(writes),
      failed: () => journal.reach('a commit fails'),
    });
    const parts = { seed, time, journal };
    this.manager = new Manager({ ...parts, disk: this.disk, sending: (sent) => checkDurable(sent, stored, journal) });
    this.hosts = scenario.hosts.map(
      (plan) =>
        new Host(plan, {
          ...parts,
          manager: this.manager,
          starting: (host, container) => {
            this.limits.starting(host, container);
            this.copies.starting(host, container);
            this.data.starting(host, container);
            noteStart(this, host, container);
          },
          up: ({ task }) => this.everUp.add(task.id),
        }),
    );
    this.manager.start();
    for (const host of this.hosts) time.after(100, () => host.start());
  }

  perform(operation: Operation): void {
    this.journal.tell(() => `>>> ${JSON.stringify(operation)}`);
    switch (operation.type) {
      case 'deploy':
      case 'scale':
      case 'remove':
      case 'restart':
      case 'rollback':
      case 'rebalance':
      case 'label':
      case 'availability':
        this.ask(operation);
        break;
      default:
        this.inflict(operation);
    }
  }

  private ask(request: Request): void {
    const { journal, promises } = this;
    const { command, settings } = commandOf(request);
    const answered = promises.asked(settings);
    this.manager.submit(command).then(
      () => {
        journal.reach(`acknowledged: ${request.type}`);
        answered(true);
        promises.check(this.stored, journal);
      },
      (error: unknown) => {
        journal.tell(() => `refused: ${messageOf(error)}`);
        answered(false);
      },
    );
  }

  private inflict(fault: Fault): void {
    const { disk, manager, time } = this;
    const forMs = 'forMs' in fault ? fault.forMs : 0;
    const hosts = this.hosts.filter(({ name }) => !('host' in fault) || name === fault.host);
    const begin = (): void => {
      noteFault(this, fault);
      this.calmAtMs = Math.max(this.calmAtMs, time.elapsedMs + forMs);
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
    checkForwards(commit, journal);
    this.promises.check(stored, journal);
    for (const check of [this.limits, this.copies, this.pace, this.jobs, this.data]) check.committed(commit);
    noteCommit(this, commit);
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
