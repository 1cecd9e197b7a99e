import { messageOf } from '../../shared/util/errors.ts';
import { Copies } from './checks/copies.ts';
import { Data } from './checks/data.ts';
import { checkDurable, checkForwards, Promises } from './checks/history.ts';
import { Jobs } from './checks/jobs.ts';
import { Limits } from './checks/limits.ts';
import { faultsAtRest } from './checks/outcome.ts';
import { Pace } from './checks/pace.ts';
import { Host } from './host.ts';
import type { Violation } from './journal.ts';
import { Manager } from './manager.ts';
import { commandOf } from './requests.ts';
import type { Operation, Request, Scenario } from './scenario.ts';
import { noteCommit, noteFault, noteStart } from './situations.ts';
import type { Commit } from './stored.ts';
import { World } from './world.ts';

/** The cluster of a placement scenario, with the checks that watch it. */
export class Cluster extends World<Operation> {
  readonly limits = new Limits(this);
  readonly data = new Data(this);
  readonly manager: Manager;
  readonly hosts: Host[];
  /** The tasks whose container has been running, and healthy if it has a check. */
  readonly everUp = new Set<string>();
  private readonly copies = new Copies(this);
  private readonly jobs = new Jobs(this);
  private readonly pace = new Pace(this);
  private readonly promises = new Promises();

  constructor(scenario: Scenario, keepsStory: boolean) {
    super(scenario.seed, keepsStory);
    const { time, stored, journal } = this;
    const parts = { seed: String(scenario.seed), time, journal };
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
          changed: (_host, { task, view: { status, health = 'healthy' } }) => {
            if (status === 'running' && health === 'healthy') this.everUp.add(task.id);
          },
        }),
    );
  }

  faultsAtRest(): Iterable<Violation> {
    return faultsAtRest(this);
  }

  perform(operation: Operation): void {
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
        this.inflict(operation, () => noteFault(this, operation));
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

  protected committed(commit: Commit): void {
    const { stored, journal } = this;
    checkForwards(commit, journal);
    this.promises.check(stored, journal);
    for (const check of [this.limits, this.copies, this.pace, this.jobs, this.data]) check.committed(commit);
    noteCommit(this, commit);
  }
}
