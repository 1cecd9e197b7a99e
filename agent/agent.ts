// The agent's life cycle: join, probe the host, reconcile tasks, follow the managers, and clean up after a removal.
import { isIP } from 'node:net';
import { decodeToken } from '../shared/api/token.ts';
import type { NodeFacts } from '../shared/model/node.ts';
import { InputError, messageOf } from '../shared/util/errors.ts';
import { pause } from '../shared/util/wait.ts';
import type { ConfigFile } from './config/config-file.ts';
import { Link } from './connection/link.ts';
import type { Dial } from './connection/wire.ts';
import type { Engine } from './docker/engine.ts';
import { Fingerprinter } from './fingerprint/fingerprinter.ts';
import type { Probe } from './fingerprint/probe.ts';
import type { Schedule } from './fingerprint/schedule.ts';
import { TaskHooks } from './hooks/runner.ts';
import type { TaskHook } from './hooks/task-hook.ts';
import type { Membership } from './host-hooks.ts';
import { IDENTITY_FILE, IdentityFile } from './identity/identity.ts';
import { type JoinOptions, type JoinParts, type PreparedJoin, prepareJoin } from './identity/join.ts';
import type { LeaseParts } from './reconciler/lease.ts';
import { Reconciler } from './reconciler/reconciler.ts';
import { ASSIGNMENTS_FILE, TASKS_FILE, TaskFiles } from './reconciler/task-files.ts';

/** How long `hello` waits for the first fingerprint. Facts that take longer are sent in a later message. */
const FIRST_FACTS_MS = 2000;

export interface AgentSettings extends JoinOptions {
  advertise?: string | undefined;
}

/** Everything that the agent needs from the outside world, so that the simulator can supply its own. */
export interface AgentParts extends JoinParts, LeaseParts {
  engine: Engine;
  dial: Dial;
  probes: Record<string, Probe>;
  config: Pick<ConfigFile, 'current' | 'reload'>;
  schedule: Schedule;
  /** If this is undefined, tasks get nothing but their containers. */
  openTaskHooks?(membership: Membership): Promise<TaskHook[]>;
  random(): number;
  /** An id that differs for each agent process. */
  instance: string;
  version: string;
}

export interface RunningAgent {
  name: string;
  /** Resolves when the first full set of assignments has arrived. */
  connected: Promise<void>;
  /** Resolves when a manager refuses the node for good. The process should then exit with code 1. */
  failed: Promise<Error>;
  /** Says goodbye to the manager and stops the agent. Containers keep running. */
  stop(): Promise<void>;
}

class Agent implements RunningAgent {
  name: string;
  readonly connected: Promise<void>;
  readonly failed: Promise<Error>;
  private readonly settings: AgentSettings;
  private readonly parts: AgentParts;
  private readonly stopping = new AbortController();
  private readonly running: Promise<Error | undefined>;
  private readonly fingerprinter: Fingerprinter;
  private readonly taskHooks = new TaskHooks();
  private connection: Link | undefined;

  constructor(settings: AgentSettings, parts: AgentParts, joining: PreparedJoin) {
    this.name = joining.name;
    this.settings = settings;
    this.parts = parts;
    let onSynced = (): void => undefined;
    this.connected = new Promise((resolve) => {
      onSynced = resolve;
    });
    this.fingerprinter = new Fingerprinter({
      ...parts,
      warn: (message, probe) => parts.log.warn({ probe }, message),
      onChange: () => this.connection?.factsChanged(),
    });
    this.running = this.run(joining, onSynced)
      .finally(() => this.fingerprinter.stop())
      .then(
        () => undefined,
        (error: Error) => (this.stopping.signal.aborted ? undefined : error),
      );
    this.failed = new Promise((resolve) => void this.running.then((error) => error && resolve(error)));
  }

  async stop(): Promise<void> {
    this.stopping.abort();
    await this.running;
  }

  /**
   * Returns when the agent is stopped, and throws when the node is refused. Either way, it stops all that it started.
   */
  private async run(joining: PreparedJoin, onSynced: () => void): Promise<void> {
    const { state, clock, log, engine, schedule, uptimeMs } = this.parts;
    const { signal } = this.stopping;
    const { fingerprinter, taskHooks } = this;
    const probed = fingerprinter.probe();
    const identity = new IdentityFile(state, await joining.complete(signal));
    this.name = identity.current.name;
    const owner = { clusterId: identity.current.clusterId, nodeName: this.name };
    const runtime = new Reconciler({
      engine,
      clock,
      log,
      owner,
      taskHooks,
      uptimeMs,
      files: await TaskFiles.open(this.parts),
      onEngine: (status) => fingerprinter.noteEngine(status),
      onReports: (reports) => this.connection?.report(reports),
    });
    const cancelSchedule = schedule((which) => void this.probeAgain(which, runtime));
    let removal: string | undefined;
    try {
      const opened = await this.parts.openTaskHooks?.({
        owner,
        nodeId: identity.current.nodeId,
        session: () => runtime.session(),
        credential: () => this.connection?.credential() ?? identity.current,
        factsChanged: () => this.connection?.factsChanged(),
        reportsChanged: () => runtime.reconcileSoon(),
      });
      taskHooks.add(...(opened ?? []));
      await pause(clock, FIRST_FACTS_MS, signal, Promise.all([probed, runtime.start()]));
      const { removed } = identity.current;
      removal = removed ?? (await this.serve({ identity, runtime, onSynced }));
      if (removal === undefined) return;
      if (removed) log.info({}, "resuming the removal of this node's containers and networks");
      else log.warn({}, 'this node was removed from the cluster; removing its containers and networks');
      // Saved first, so that an agent that is stopped half-way finishes the job at its next start.
      await identity.update({ removed: removal }).catch((error: unknown) => log.warn({}, messageOf(error)));
      await this.clearNode(runtime);
    } finally {
      cancelSchedule();
      await Promise.all([this.connection?.stop(), runtime.stop()]);
      await taskHooks.stop();
      await identity.settled();
    }
    await state.remove(ASSIGNMENTS_FILE);
    await state.remove(TASKS_FILE);
    await state.remove(IDENTITY_FILE);
    throw new Error(removal);
  }

  /** Removes the node's containers and networks, and whatever the task hooks put on the host. */
  private async clearNode(runtime: Reconciler): Promise<void> {
    const { signal } = this.stopping;
    runtime.lease.end();
    runtime.assign({ full: true, tasks: [], removed: [] });
    await runtime.until(() => runtime.isClear() || runtime.outage() !== undefined, signal);
    if (runtime.outage() !== undefined) {
      const waiting = "waiting for the Docker engine, to remove this node's containers before exiting";
      this.parts.log.warn({}, `${waiting}; ${runtime.outage()}`);
    }
    await runtime.until(() => runtime.isClear(), signal);
    signal.throwIfAborted();
    await this.taskHooks.leave();
  }

  private async probeAgain(which: 'all' | 'cheap', runtime: Reconciler): Promise<void> {
    const { config, log } = this.parts;
    void this.fingerprinter.probe(which);
    if (which === 'all') void runtime.describeEngine();
    if (!(await config.reload((message) => log.warn({}, message)))) return;
    log.info({}, 'the config file has changed');
    void this.fingerprinter.probe();
    this.connection?.factsChanged();
  }

  private facts(localAddress: string): NodeFacts {
    const { datacenter, class: nodeClass, labels = {} } = this.parts.config.current;
    const address = this.settings.advertise ?? localAddress;
    return {
      hostname: this.parts.hostname.slice(0, 255),
      address,
      fingerprint: { ...this.fingerprinter.current(), ...this.taskHooks.fingerprint(address) },
      datacenter,
      class: nodeClass,
      configLabels: labels,
    };
  }

  /**
   * Stays connected to the managers. Resolves with undefined when the agent is stopped, or with the manager's message
   * when the node is removed.
   */
  private serve(pieces: {
    identity: IdentityFile;
    runtime: Reconciler;
    onSynced(): void;
  }): Promise<string | undefined> {
    const { join, managers = [] } = this.settings;
    const { signal } = this.stopping;
    return new Promise((resolve, reject) => {
      signal.throwIfAborted();
      signal.addEventListener('abort', () => resolve(undefined));
      this.connection = new Link({
        ...this.parts,
        ...pieces,
        taskHooks: this.taskHooks,
        preferred: managers,
        fallback: join === undefined ? [] : decodeToken(join).managers,
        facts: (local) => this.facts(local),
        onRefused: ({ code, message }) => {
          if (code === 'removed') resolve(message);
          else void this.taskHooks.refused().then(() => reject(new Error(message)), reject);
        },
      });
      pieces.runtime.lease.begin();
      this.connection.start();
    });
  }
}

/** Starts an agent, which joins and connects in the background. Throws InputError if the settings are wrong. */
export async function runAgent(settings: AgentSettings, parts: AgentParts): Promise<RunningAgent> {
  const { advertise } = settings;
  if (advertise !== undefined && !isIP(advertise) && !/^[\w.-]{1,255}$/.test(advertise)) {
    throw new InputError(
      `${JSON.stringify(advertise)} can't be advertised; give an IP address or a host name, with no port`,
    );
  }
  return new Agent(settings, parts, await prepareJoin(settings, parts));
}
