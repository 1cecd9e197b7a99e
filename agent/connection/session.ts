import type { NodeFacts } from '../../shared/model/node.ts';
import type { TaskReport } from '../../shared/model/task.ts';
import {
  type AgentMessage,
  type ManagerMessage,
  type MessageOf,
  readManagerMessage,
  type StorePosition,
} from '../../shared/protocol/messages.ts';
import { usableAddresses } from '../../shared/util/address.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import { type Cancel, type Clock, every } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import type { Log } from '../../shared/util/log.ts';
import type { TaskHooks } from '../hooks/runner.ts';
import type { IdentityFile } from '../identity/identity.ts';
import type { Reconciler } from '../reconciler/reconciler.ts';
import { ReportBatcher } from './report-batcher.ts';
import { Streams } from './streams.ts';
import type { Wire } from './wire.ts';

/** How many messages may queue up while a new epoch is being written to disk. */
const MAX_WAITING = 10_000;
const MAX_UNANSWERED = 10_000;

export type Refused = MessageOf<ManagerMessage, 'refused'>;

export interface SessionParts {
  clock: Clock;
  log: Log;
  identity: IdentityFile;
  runtime: Pick<
    Reconciler,
    | 'assign'
    | 'reports'
    | 'taskIds'
    | 'containerNames'
    | 'exitedTaskIds'
    | 'logSource'
    | 'until'
    | 'lease'
    | 'needsFullSet'
  >;
  taskHooks: Pick<TaskHooks, 'answer' | 'attachClient' | 'followNetwork'>;
  instance: string;
  version: string;
  facts(localAddress: string): NodeFacts;
}

export interface SessionListener {
  /** A message or part of one has arrived. `isAnswer` means that it also proves that the manager hears the agent. */
  heard(isAnswer: boolean): void;
  /** A full set of assignments has been applied. */
  synced(): void;
  /** `isUnfit` means that this manager must not be followed, so other addresses should be tried first. */
  ended(cause: string, isUnfit: boolean): void;
  refused(refusal: Refused): void;
}

/** The state that one session passes on to the next. */
export interface CarriedState {
  /** The digest of the latest `network` message, and whether that message has taken effect. */
  network?: { digest: string | undefined; isApplied: boolean };
  /** The latest store position that a manager sent. It may not be on disk yet. */
  position?: StorePosition;
  isSavingPosition?: boolean;
}

/** The manager belongs to another cluster, or a later leader has superseded it. */
class UnfitManager extends Error {}

/** Speaks the agent protocol over one transport, from `hello` until the transport closes. */
export class ManagerSession {
  readonly transport: Wire;
  /** Undefined until the manager has answered `hello`. */
  heartbeatMs: number | undefined;
  private readonly parts: SessionParts;
  private readonly listener: SessionListener;
  private readonly carried: CarriedState;
  private readonly batcher: ReportBatcher;
  private readonly streams: Streams;
  private readonly waiting: ManagerMessage[] = [];
  /** The send times of `hello` and the heartbeats that are still unanswered. Answers arrive in the same order. */
  private readonly askedAtMs: number[] = [];
  private fenceAfterMs: number | undefined;
  private sentFacts: NodeFacts;
  private sequence: number | undefined;
  private cancelHeartbeat: Cancel | undefined;
  private isOver = false;

  constructor(transport: Wire, parts: SessionParts, carried: CarriedState, listener: SessionListener) {
    this.carried = carried;
    this.transport = transport;
    this.parts = parts;
    this.listener = listener;
    this.batcher = new ReportBatcher(parts.clock, (message) => this.send(message));
    this.streams = new Streams({
      tasks: parts.runtime,
      answer: (name, params, signal) => parts.taskHooks.answer(name, params, signal),
      attach: (taskId, signal) => parts.taskHooks.attachClient(taskId, signal),
      clock: parts.clock,
      send: (message) => this.send(message),
      drained: () => transport.drained?.(),
    });
    this.sentFacts = parts.facts(transport.localAddress);
  }

  begin(): void {
    const { instance, version, identity, runtime } = this.parts;
    const { clusterId, epoch } = identity.current;
    this.transport.listen({
      message: (text) => this.receive(text),
      heard: () => this.isOver || this.listener.heard(false),
      closed: (cause) => this.fail(new Error(cause)),
    });
    this.send({
      type: 'hello',
      instance,
      version,
      clusterId,
      epoch,
      position: this.carried.position ?? identity.current.position,
      facts: this.sentFacts,
      taskIds: runtime.taskIds(),
      containerNames: runtime.containerNames(),
      exitedTaskIds: runtime.exitedTaskIds(),
      networkDigest: this.carried.network?.isApplied ? this.carried.network.digest : undefined,
    });
  }

  report(reports: TaskReport[]): void {
    if (this.sequence !== undefined && !this.isOver) this.batcher.add(reports);
  }

  sendFactsIfChanged(): void {
    const facts = this.parts.facts(this.transport.localAddress);
    if (this.heartbeatMs === undefined || sameContent(facts, this.sentFacts)) return;
    this.sentFacts = facts;
    this.send({ type: 'facts', facts });
  }

  async sayGoodbye(): Promise<void> {
    this.batcher.flush();
    this.send({ type: 'goodbye' });
    this.stopSending();
    await this.transport.end();
  }

  drop(): void {
    this.stopSending();
    this.transport.destroy();
  }

  private stopSending(): void {
    this.isOver = true;
    this.cancelHeartbeat?.();
    this.batcher.close();
    this.streams.close();
  }

  private fail(error: unknown): void {
    if (this.isOver) return;
    this.drop();
    this.listener.ended(messageOf(error), error instanceof UnfitManager);
  }

  private send(message: AgentMessage): void {
    if (this.isOver) return;
    const isQuestion = message.type === 'hello' || message.type === 'heartbeat';
    if (isQuestion && this.askedAtMs.length < MAX_UNANSWERED) this.askedAtMs.push(this.parts.runtime.lease.nowMs());
    this.transport.send(JSON.stringify(message));
  }

  /** Renews the lease from the time at which the oldest unanswered message was sent. */
  private answered(): void {
    const { runtime } = this.parts;
    const askedAtMs = this.askedAtMs.shift();
    if (askedAtMs === undefined) return;
    runtime.lease.renew(askedAtMs, this.fenceAfterMs);
    if (this.sequence !== undefined && runtime.needsFullSet())
      throw new Error('it was silent for so long that its set of tasks may be out of date');
  }

  /** Handles heartbeats at once, so that the node's liveness never waits for the disk. Other messages are queued. */
  private receive(text: string): void {
    if (this.isOver) return;
    try {
      const message = readManagerMessage(text);
      if (message?.type === 'welcome') this.welcome(message);
      const isAnswer = message?.type === 'welcome' || (message?.type === 'heartbeat' && !message.probe);
      if (isAnswer) this.answered();
      this.listener.heard(isAnswer);
      if (message?.type === 'heartbeat') {
        if (message.probe) this.send({ type: 'heartbeat' });
      } else if (message?.type === 'refused') {
        this.drop();
        this.listener.refused(message);
      } else if (message) {
        if (this.heartbeatMs === undefined) throw new Error(`it sent "${message.type}" before its welcome`);
        if (this.waiting.length >= MAX_WAITING) throw new Error('its messages arrive faster than the disk allows');
        if (this.waiting.push(message) === 1) this.handleQueued().catch((error: unknown) => this.fail(error));
      }
    } catch (error) {
      this.fail(error);
    }
  }

  private welcome({ clusterId, epoch, heartbeatMs, fenceAfterMs }: MessageOf<ManagerMessage, 'welcome'>): void {
    const own = this.parts.identity.current.clusterId;
    if (clusterId !== own) throw new UnfitManager(`it manages a different cluster (${clusterId}, not ${own})`);
    this.refuseIfSuperseded(epoch);
    this.heartbeatMs = heartbeatMs;
    this.fenceAfterMs = fenceAfterMs;
    this.cancelHeartbeat?.();
    this.cancelHeartbeat = every(this.parts.clock, heartbeatMs, () => this.send({ type: 'heartbeat' }));
    this.sendFactsIfChanged();
  }

  private refuseIfSuperseded(epoch: number): void {
    const highest = this.parts.identity.current.epoch;
    if (epoch < highest) throw new UnfitManager(`it has been superseded: its epoch is ${epoch}, below ${highest}`);
  }

  /** Handles queued messages in order. A higher epoch is saved before its message takes effect. */
  private async handleQueued(): Promise<void> {
    const { identity } = this.parts;
    for (let message = this.waiting[0]; message && !this.isOver; message = this.waiting[0]) {
      if ('epoch' in message && message.epoch > identity.current.epoch) await identity.update({ epoch: message.epoch });
      if (!this.isOver) this.handle(message);
      this.waiting.shift();
    }
  }

  /** Saves the position in the background, so that tasks don't wait for it. A burst of messages shares one write. */
  private async savePosition(position: StorePosition): Promise<void> {
    const { carried } = this;
    const { identity, log } = this.parts;
    carried.position = position;
    if (carried.isSavingPosition) return;
    carried.isSavingPosition = true;
    for (let saved: StorePosition | undefined; saved !== carried.position; ) {
      saved = carried.position;
      await identity
        .update({ position: saved })
        .catch((error: unknown) => log.warn({}, `can't save the position of the manager's store: ${messageOf(error)}`));
    }
    carried.isSavingPosition = false;
  }

  private handle(message: ManagerMessage): void {
    if ('position' in message && message.position) void this.savePosition(message.position);
    switch (message.type) {
      case 'welcome':
      case 'managers':
        this.saveManagers(message.managers);
        break;
      case 'assignments':
        this.assign(message);
        break;
      case 'network':
        this.followNetwork(message);
        break;
      default:
        if ('stream' in message) this.streams.receive(message);
    }
  }

  private followNetwork(message: MessageOf<ManagerMessage, 'network'>): void {
    const { taskHooks, log } = this.parts;
    this.refuseIfSuperseded(message.epoch);
    const network = { digest: message.digest, isApplied: false };
    this.carried.network = network;
    taskHooks.followNetwork(message).then(
      () => {
        network.isApplied = true;
        this.send({ type: 'network-applied', sequence: message.sequence });
      },
      (error: unknown) => log.warn({}, `can't apply a change to the cluster network: ${messageOf(error)}`),
    );
  }

  private saveManagers(managers: string[]): void {
    const { identity, log } = this.parts;
    // The address in use is saved too, because a manager behind NAT doesn't know how this node reaches it.
    identity
      .update({ managers: usableAddresses([this.transport.address, ...managers]) })
      .catch((error: unknown) => log.warn({}, `can't save the managers' addresses: ${messageOf(error)}`));
  }

  private assign(message: MessageOf<ManagerMessage, 'assignments'>): void {
    const { runtime } = this.parts;
    this.refuseIfSuperseded(message.epoch);
    if (!message.full && message.sequence - 1 !== this.sequence)
      throw new Error('a change to the assignments was missed');
    this.sequence = message.sequence;
    runtime.assign(message);
    if (!message.full) return;
    this.batcher.add(runtime.reports());
    this.listener.synced();
  }
}
