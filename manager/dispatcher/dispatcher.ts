import type { AgentMessage, ManagerMessage, StorePosition } from '../../shared/protocol/messages.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import type { Log } from '../../shared/util/log.ts';
import { VERSION } from '../../shared/util/version.ts';
import { recordDown, recordFacts, recordGoodbye, recordPresence, recordReports } from '../core/commands/agents.ts';
import { positionOf } from '../core/commands/restore/history.ts';
import { emitNodeEvent } from '../core/state/events.ts';
import { endsCredential } from '../core/state/queries.ts';
import type { Change, Presence, Task } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { groupBy } from '../core/state/table.ts';
import type { Command, Loop } from '../loop.ts';
import { AssignmentBuffer } from './assignment-buffer.ts';
import { type Delta, deltaFor, deltasByNode, fullSet, isAssigned } from './assignments.ts';
import { Liveness } from './liveness.ts';
import { ConnectionDraining, type DrainingTask } from './network/draining.ts';
import { NetworkFeed } from './network/feed.ts';
import { RestoreGuard } from './restore-guard.ts';
import { type Peer, Session } from './session.ts';
import type { Streams } from './streams.ts';

const HELLO_TIMEOUT_MS = 10_000;
/** How long a connection has to show that it is alive when another claims its identity. */
const PROBE_TIMEOUT_MS = 2000;
/** An agent loses its connection when this many of its messages are waiting to be saved. */
const MAX_BACKLOG = 2000;

/** The last message to the agent of a removed node. */
export const REMOVED: ManagerMessage = {
  type: 'refused',
  code: 'removed',
  message: 'this node was removed from the cluster; join again with a token',
  final: true,
};

export interface DispatcherParts {
  state: State;
  loop: Loop;
  clock: Clock;
  log: Log;
  nodeTimeoutMs: number;
  managers: string[];
}

/** Delays telling agents to stop some tasks, as for a proxy that must first learn that the tasks are going. */
export interface StopDelay {
  /** The tasks of a commit whose stop is to be delayed. */
  tasksOf(changes: readonly Change[]): Task[];
  /** Calls `done` when the delay of those tasks is over. */
  wait(tasks: Task[], done: () => void): Cancel;
}

/** What the transport calls for one connection. `receive` throws if the agent breaks the protocol. */
export interface Receiver {
  receive(message: AgentMessage): void;
  closed(): void;
}

/**
 * Keeps one session for each node. It sends the node its tasks, and turns the agent's messages, or its silence, into
 * commands.
 */
export class Dispatcher {
  readonly restoration: RestoreGuard;
  private readonly parts: DispatcherParts;
  private readonly liveness: Liveness;
  private readonly sessions = new Map<string, Session>();
  private readonly draining: ConnectionDraining;
  private readonly network: NetworkFeed;
  private readonly stopListening: Cancel;
  private readonly connectListeners: ((nodeId: string) => void)[] = [];
  private readonly buffer: AssignmentBuffer;
  private readonly stopDelays: StopDelay[] = [];
  /**
   * The store's position as of the last commit. Agents remember it, which is how a store that was put back is noticed.
   */
  private position: StorePosition | undefined;

  constructor(parts: DispatcherParts) {
    this.parts = parts;
    this.restoration = new RestoreGuard(parts, this.sessions);
    this.notePosition();
    this.liveness = new Liveness(parts.clock, parts.nodeTimeoutMs, {
      silent: (nodeId) => this.setPresence(nodeId, 'silent'),
      down: (nodeId) => this.declareDown(nodeId),
      holding: (count) => {
        const message = `${count} nodes fell silent at once, which may be the manager's own link; their tasks stay for now`;
        parts.loop.post((tx) => tx.emit({ type: 'cluster.holding', message }));
      },
    });
    for (const node of parts.state.nodes.values()) {
      if (node.status === 'ready') this.liveness.expect(node.id, node.leftAtMs, parts.state.nodes.size);
      else parts.state.setPresence(node.id, 'silent');
    }
    this.draining = new ConnectionDraining(
      parts.clock,
      (tasks) => void parts.loop.read(() => this.sendDrainedStops(tasks)),
      this.sessions,
    );
    this.network = new NetworkFeed(
      parts.state,
      this.sessions,
      this.draining,
      parts.clock,
      () => this.buffer.isBuffering,
    );
    this.buffer = new AssignmentBuffer(parts.state, parts.loop.postponed, parts.clock, {
      networkDue: () => this.network.flush(),
      complete: (nodeId) => this.sendDelta(nodeId, { tasks: [], removed: [] }),
    });
    this.stopListening = parts.loop.listen((changes) => this.publish(changes));
  }

  /** Takes over a connection that has authenticated as that node. */
  accept(nodeId: string, peer: Peer): Receiver {
    let session: Session | undefined;
    const cancelTimeout = this.parts.clock.after(HELLO_TIMEOUT_MS, () => peer.close());
    return {
      receive: (message) => {
        if (session) return this.receive(session, message);
        if (message.type !== 'hello') throw new Error('the agent did not start with hello');
        cancelTimeout();
        const heartbeatMs = this.liveness.heartbeatMsFor(this.parts.state.nodes.size);
        session = new Session(nodeId, message, peer, heartbeatMs, () => this.position);
        this.greet(session);
      },
      closed: () => {
        cancelTimeout();
        if (session) this.drop(session);
      },
    };
  }

  /** The logs, execs and calls on a node's connection. Undefined if the node is silent or not connected. */
  streamsOf(nodeId: string): Streams | undefined {
    return this.parts.state.presenceOf(nodeId) === 'silent' ? undefined : this.sessions.get(nodeId)?.streams;
  }

  /**
   * Calls `listener` when a node has been sent its full set. A reconnection may change no record, so the loop's
   * listeners can miss it.
   */
  onConnect(listener: (nodeId: string) => void): void {
    this.connectListeners.push(listener);
  }

  /** `inherited` are the tasks whose stop the previous leader may have been delaying. */
  delayStops(stopDelay: StopDelay, inherited: Task[] = []): void {
    this.stopDelays.push(stopDelay);
    this.delay(stopDelay, inherited);
  }

  /** Starts the grace period of a node whose agent is away for an upgrade again, so that its tasks stay on it. */
  expectRestart(nodeId: string): void {
    if (!this.sessions.has(nodeId) && this.parts.state.nodes.get(nodeId)?.status === 'ready')
      this.liveness.saidGoodbye(nodeId);
  }

  /** Sends every agent the current list of managers' addresses. */
  announceManagers(): void {
    for (const session of this.sessions.values()) session.send({ type: 'managers', managers: this.parts.managers });
  }

  stop(): void {
    this.stopListening();
    this.liveness.stop();
    this.draining.stop();
    this.network.stop();
    this.buffer.stop();
    for (const session of this.sessions.values()) session.close();
    this.sessions.clear();
  }

  /** Admits or refuses a session that has just said hello. */
  private greet(session: Session): void {
    const { cluster } = this.parts.state;
    const { hello } = session;
    const existing = this.sessions.get(session.nodeId);
    if (hello.clusterId !== cluster.id) {
      session.refuse('cluster', 'this manager belongs to a different cluster', false);
    } else if (hello.epoch > cluster.epoch) {
      const message = `the agent has seen epoch ${hello.epoch}, and this manager is at ${cluster.epoch}: its data is out of date`;
      this.parts.log.warn({ nodeId: session.nodeId }, message);
      session.refuse('epoch', message, false);
      // A deposed leader can't save this command. Any other manager has an old store, and is held by the agent's next
      // try.
      this.parts.loop.post((tx) => this.restoration.check(tx, session));
    } else if (existing && existing.hello.instance !== hello.instance) {
      this.arbitrate(existing, session);
    } else {
      this.admit(session);
    }
  }

  /**
   * Decides between two processes with one node's identity: the same agent after a restart, or a clone. The first is
   * probed, and wins if it answers. The verdict waits for the whole timeout, since a dead agent's last messages can
   * arrive late, just before its connection ends.
   */
  private arbitrate(first: Session, second: Session): void {
    const heardBefore = first.messageCount;
    first.send({ type: 'heartbeat', probe: true });
    this.parts.clock.after(PROBE_TIMEOUT_MS, () => {
      if (second.isClosed) return;
      if (first.isClosed || first.messageCount === heardBefore) {
        this.drop(first);
        this.greet(second);
        return;
      }
      const where = first.hello.facts.address;
      const message = `an agent with this identity is already connected from ${where}. If this machine is a clone, delete the agent folder in its data directory and join under another name`;
      second.refuse('duplicate', message, true);
      this.parts.loop.post((tx) => {
        const node = tx.state.nodes.get(first.nodeId);
        const what = `has a second agent with its identity, at ${second.hello.facts.address}, which was refused`;
        if (node) emitNodeEvent(tx, node, 'duplicate', what);
      });
    });
  }

  private admit(session: Session): void {
    const { state, loop, managers, nodeTimeoutMs: fenceAfterMs } = this.parts;
    const { nodeId, hello } = session;
    const { id: clusterId, epoch } = state.cluster;
    this.sessions.get(nodeId)?.close();
    this.sessions.set(nodeId, session);
    this.liveness.heard(nodeId, session.heartbeatMs);
    session.send({
      type: 'welcome',
      clusterId,
      epoch,
      version: VERSION,
      managers,
      heartbeatMs: session.heartbeatMs,
      fenceAfterMs,
    });
    const recorded = this.submit(session, (tx) => {
      this.restoration.check(tx, session);
      const hasTasks = [...state.tasksByNode.of(nodeId).values()].some(isAssigned);
      session.hasReported ||= !hasTasks;
      recordFacts(tx, nodeId, hello.facts, hello.version, fenceAfterMs);
      recordPresence(tx, nodeId, hasTasks ? 'expected' : 'heard');
    });
    // The node is sent no tasks until it is known whether it is ahead of the store.
    recorded
      .then(() => this.restoration.checkVolumes(session))
      .then(() => loop.read(() => this.sendFirstSet(session)))
      .catch(() => this.drop(session));
  }

  /**
   * Sends an admitted node its first assignments. During a restore hold the node is sent no network, which would cut
   * off the tasks that the store doesn't know.
   */
  private sendFirstSet(session: Session): void {
    const { state } = this.parts;
    if (!state.nodes.get(session.nodeId)) this.drop(session);
    if (session.isClosed) return;
    session.isChecked = true;
    if (state.cluster.restored) {
      const set = this.restoration.compare(session);
      if (set) session.assign(state.cluster.epoch, set, true);
      // The agent will have no task to report.
      if (set?.tasks.length === 0) {
        session.hasReported = true;
        this.setPresence(session.nodeId, 'heard');
      }
    } else {
      this.sendFullSet(session);
    }
  }

  /** Sends a node the whole network and its full set of tasks. */
  private sendFullSet(session: Session): void {
    const { state } = this.parts;
    const { nodeId } = session;
    this.restoration.clear(nodeId);
    this.buffer.take(nodeId);
    this.network.greet(session);
    session.assign(state.cluster.epoch, this.draining.withhold(nodeId, fullSet(state, nodeId), true), true);
    for (const listener of this.connectListeners) listener(nodeId);
  }

  private receive(session: Session, message: AgentMessage): void {
    const { nodeId } = session;
    if (this.sessions.get(nodeId) !== session) return;
    if (message.type === 'goodbye') {
      this.liveness.saidGoodbye(nodeId);
      this.parts.loop.post((tx) => recordGoodbye(tx, nodeId));
      this.drop(session);
      return;
    }
    session.messageCount++;
    if (this.liveness.heard(nodeId, session.heartbeatMs))
      this.setPresence(nodeId, session.hasReported ? 'heard' : 'expected');
    switch (message.type) {
      case 'heartbeat':
        session.send({ type: 'heartbeat' });
        break;
      case 'facts':
        // Make the agent reconnect, since only a hello lists the containers of an engine that has come up since.
        if (this.parts.state.cluster.restored && !session.hasFullSet) this.drop(session);
        void this.submit(session, (tx) =>
          recordFacts(tx, nodeId, message.facts, session.hello.version, this.parts.nodeTimeoutMs),
        );
        break;
      case 'reports':
        session.hasReported = true;
        void this.submit(session, (tx) => {
          recordReports(tx, nodeId, message.reports);
          recordPresence(tx, nodeId, 'heard');
          // A read that is requested during a batch runs once that batch is durable.
          if (this.network.isUnconfirmed(nodeId)) void this.parts.loop.read(() => this.network.confirmTasks(nodeId));
        });
        break;
      case 'network-applied':
        this.draining.applied(nodeId, message.sequence);
        break;
      case 'output':
      case 'data':
      case 'input-ack':
      case 'end':
        session.streams.receive(message);
        break;
      case 'hello':
        throw new Error('the agent said hello twice');
    }
  }

  /**
   * Submits a command for an agent's message. If it can't be saved, the connection is dropped, and the agent repeats
   * everything on the next one.
   */
  private submit(session: Session, command: Command<void>): Promise<void> {
    if (++session.backlog > MAX_BACKLOG) throw new Error('the agent sends faster than its messages can be saved');
    return this.parts.loop.submit(command).then(
      () => void session.backlog--,
      () => this.drop(session),
    );
  }

  private drop(session: Session): void {
    session.close();
    if (this.sessions.get(session.nodeId) !== session) return;
    this.sessions.delete(session.nodeId);
    this.liveness.lost(session.nodeId);
  }

  private setPresence(nodeId: string, presence: Presence): void {
    this.parts.loop.post((tx) => recordPresence(tx, nodeId, presence));
  }

  private declareDown(nodeId: string): void {
    const session = this.sessions.get(nodeId);
    if (session) this.drop(session);
    if (this.parts.state.nodes.get(nodeId)?.status === 'ready') this.parts.loop.post((tx) => recordDown(tx, nodeId));
    else this.liveness.forget(nodeId);
  }

  /**
   * During a restore hold no position is sent. Nodes keep their later one, so it shows again if the store is put back
   * again.
   */
  private notePosition(): void {
    const { state } = this.parts;
    const position = state.cluster.restored ? undefined : positionOf(state);
    if (position?.sequence !== this.position?.sequence) this.position = position;
  }

  /** Tells the agents what a commit means for them. */
  private publish(changes: Change[]): void {
    this.notePosition();
    for (const change of changes) {
      if (change.kind !== 'node' || !endsCredential(change)) continue;
      const session = this.sessions.get(change.key);
      session?.send(REMOVED);
      if (session) this.drop(session);
      if (!change.after) this.liveness.forget(change.key);
    }
    this.network.publish(changes);
    const cluster = changes.find((change) => change.kind === 'cluster');
    if (cluster?.after?.restored && !cluster.before?.restored) this.restoration.begin();
    if (cluster?.before?.restored && !cluster.after?.restored) {
      this.restoration.end();
      for (const session of this.sessions.values()) if (session.isChecked) this.sendFullSet(session);
      return;
    }
    for (const stopDelay of this.stopDelays) this.delay(stopDelay, stopDelay.tasksOf(changes));
    const deltas = deltasByNode(this.parts.state, changes);
    for (const [nodeId, delta] of deltas) deltas.set(nodeId, this.draining.withhold(nodeId, delta, false));
    this.buffer.add(deltas, (nodeId, delta) => this.sendDelta(nodeId, delta));
  }

  private delay(stopDelay: StopDelay, tasks: Task[]): void {
    const draining = tasks.map(
      ({ id, nodeId = '', grants }): DrainingTask => ({ taskId: id, nodeId, address: grants?.address ?? '' }),
    );
    this.draining.delay(draining, (done) => stopDelay.wait(tasks, done));
  }

  /** Tells nodes to stop the tasks whose connections have drained. */
  private sendDrainedStops(tasks: DrainingTask[]): void {
    for (const [nodeId, own] of groupBy(tasks, (task) => task.nodeId)) {
      const taskIds = own.map(({ taskId }) => taskId);
      this.sendDelta(nodeId, deltaFor(this.parts.state, taskIds));
    }
  }

  /** Sends a node a delta, after its network deltas and its buffered assignments. */
  private sendDelta(nodeId: string, delta: Delta): void {
    const session = this.sessions.get(nodeId);
    for (const each of [this.buffer.take(nodeId), delta]) {
      if (!session?.hasFullSet || each.tasks.length + each.removed.length === 0) continue;
      this.network.flush(nodeId);
      session.assign(this.parts.state.cluster.epoch, each, false);
    }
  }
}
