// Keeps each standby's copy fresh, and begins failovers. The mover carries those out.

import type { MoveView } from '../../../shared/api/volumes.ts';
import { DEFAULT_EVERY_MS, DEFAULT_MAX_PAUSE_MS } from '../../../shared/model/copies.ts';
import { LEASE_MS } from '../../../shared/model/lease.ts';
import { KEEP_COPY, OPEN_STAGING, STAGE } from '../../../shared/protocol/staging.ts';
import { CHECK_LEASE, KEEP_IMAGES } from '../../../shared/protocol/standby.ts';
import { messageOf, Refusal, Unconfirmed } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import { beginMove, type Move, movesUnderWay, moveView, undoMove } from '../../core/commands/volumes/moves.ts';
import { putStandby, relocateStandby } from '../../core/commands/volumes/standbys.ts';
import { imageTaskOf } from '../../core/images/supply.ts';
import {
  chooseStandbyNode,
  dataFor,
  failoverRisks,
  failoverToCopy,
  standbyToPromote,
  whyNotAutomatic,
} from '../../core/plan/failover.ts';
import { findNode, findService, nodeNameOf } from '../../core/state/find.ts';
import { holdsRoom, isAnswering, isStopped, isWanted } from '../../core/state/queries.ts';
import type { Task } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import type { Transaction } from '../../core/state/transaction.ts';
import { NOT_FAILED_OVER, type Standby, stopsTasks } from '../../core/state/volumes.ts';
import { sourcesOf } from '../../core/storage/data-sets.ts';
import { runWorker, type WorkerContext } from '../run.ts';
import type { Leases } from './leases.ts';
import { checkCopy } from './staged-move.ts';
import type { Staging } from './staging.ts';

const TICK_MS = 500;
/** The longest wait after a failed copy or failover. */
const RETRY_MS = 10_000;
/** How long a node that refused a first copy is passed over. */
const REFUSAL_MS = 60_000;

type Parts = WorkerContext & { staging: Staging; leases: Leases };

/** What this manager is doing about one lease, and so about one direction of one standby. It is not stored. */
interface Round {
  copying?: AbortController | undefined;
  isFailingOver?: boolean;
  lastBeganMs: number;
  retryAtMs: number;
  failoverAtMs: number;
  /** By node id. */
  refusals: Map<string, { message: string; atMs: number }>;
}

/** The standby's record now, unless its data has gone elsewhere or its copy has another node. */
function current(state: State, { service, leaseId, nodeId }: Standby): Standby | undefined {
  const now = state.volumes.tables.standby.get(service);
  return now?.leaseId === leaseId && now.nodeId === nodeId ? now : undefined;
}

function moveOf(state: State, { services }: Standby): Move | undefined {
  return movesUnderWay(state).find((move) => move.services.some((name) => services.includes(name)));
}

/** A move or a snapshot that still has to read the live node would wait for it without limit, so a failover undoes it. */
function givesWay({ staged }: Move): boolean {
  return !staged || ((staged.kind === 'move' || staged.kind === 'snapshot') && staged.step !== 'placing');
}

/** Commit this before the failover begins. The nodes clean up after a move when its record goes, not when it is replaced. */
function makeWay(tx: Transaction, standby: Standby, actor: string): void {
  const move = current(tx.state, standby) && moveOf(tx.state, standby);
  if (move && givesWay(move))
    undoMove(tx, move.id, `its node is lost, so ${standby.service} fails over to its standby's copy instead`, actor);
}

function tasksOf(state: State, { services }: Standby): Task[] {
  return services.flatMap((name) => state.tasksOf(name)).filter((task) => isWanted(task) && holdsRoom(task));
}

/** The data may not exist before a service's first start, and a container of Compose may still be writing to it. */
function awaitsFirstStart(state: State, standby: Standby): boolean {
  const tasks = standby.copy ? [] : tasksOf(state, standby);
  return tasks.length > 0 && tasks.every(({ status }) => status.state === 'assigned' || status.state === 'starting');
}

export class StandbyWorker {
  private readonly parts: Parts;
  /** By lease id. */
  private readonly rounds = new Map<string, Round>();

  constructor(parts: Parts) {
    this.parts = parts;
    runWorker(parts, (signal) => {
      let isTicking = false;
      const tickWhileNeeded = async (): Promise<void> => {
        const { loop, clock, state } = parts;
        if (isTicking || state.volumes.tables.standby.size === 0) return;
        for (isTicking = true; !signal.aborted && state.volumes.tables.standby.size + this.rounds.size > 0; ) {
          await loop.read((now) => this.tick(now, signal)).catch(() => undefined);
          await pause(clock, TICK_MS, signal);
        }
        isTicking = false;
      };
      signal.addEventListener(
        'abort',
        parts.loop.listen(() => {
          this.endRounds(parts.state);
          void tickWhileNeeded();
        }),
      );
      void tickWhileNeeded();
    });
  }

  /** `berth failover`. It loses nothing if the live node can make a last pass, and otherwise needs `force`. */
  async failOver(name: string, force: boolean, actor: string): Promise<MoveView> {
    const { loop } = this.parts;
    const underWay = await loop.read((state) => {
      const standby = state.volumes.standbyOf(findService(state, name).name);
      const move = standby && moveOf(state, standby);
      return move?.staged?.kind === 'failover' && moveView(state, move);
    });
    if (underWay) return underWay;
    const planned = await this.withLastPass(name);
    if (typeof planned !== 'string')
      return loop.submit((tx) => beginMove(tx, { ...planned, id: tx.random.id(), actor }));
    const { standby, move, to, risks } = await loop.read((state, nowMs) => {
      const found = failoverToCopy(state, nowMs, name);
      return {
        ...found,
        to: findNode(state, found.move.toNodeId),
        risks: failoverRisks(state, nowMs, found.standby, planned),
      };
    });
    if (move.staged) await checkCopy(this.parts, move.staged, to, this.parts.stopping);
    if (!force) throw new Unconfirmed(risks);
    if (moveOf(this.parts.state, standby)) await loop.submit((tx) => makeWay(tx, standby, actor));
    return loop.submit((tx) => this.beginFromCopy(tx, standby, move, actor));
  }

  /** The failovers that take the services with a standby off a node that is about to be drained, where that can be done. */
  async failoversOff(nodeId: string): Promise<Omit<Move, 'id' | 'actor'>[]> {
    const standbys = await this.parts.loop.read((state) =>
      [...state.volumes.tables.standby.values()].filter((each) => each.liveNodeId === nodeId && !moveOf(state, each)),
    );
    const planned = await Promise.allSettled(standbys.map(({ service }) => this.withLastPass(service)));
    return planned.flatMap((each) => (each.status === 'fulfilled' && typeof each.value !== 'string' ? each.value : []));
  }

  /** A failover that ends with a last pass, or else the reason why the live node can't make one. */
  private async withLastPass(name: string): Promise<Omit<Move, 'id' | 'actor'> | string> {
    const { loop, staging, stopping } = this.parts;
    const { standby, to, set, from, away } = await loop.read((state, nowMs) => {
      const found = standbyToPromote(state, nowMs, name);
      const { liveNodeId } = found.standby;
      const from = isAnswering(state, liveNodeId) ? state.nodes.get(liveNodeId) : undefined;
      return {
        ...found,
        from,
        away: state.nodes.get(liveNodeId)
          ? `${nodeNameOf(state, liveNodeId)} is not answering`
          : 'its node was removed',
      };
    });
    if (!from) return away;
    const sources = await staging.measure(from, sourcesOf(set), stopping).catch(messageOf);
    if (typeof sources === 'string') return sources;
    const [foreign] = sources.flatMap(({ foreignWriters = [] }) => foreignWriters);
    if (foreign)
      throw new Refusal(
        'conflict',
        `the running container ${foreign} on ${from.name}, which is not Berth's to stop, writes to its data`,
      );
    const staged = { kind: 'failover', stagingId: standby.stagingId, step: 'copying', sources } as const;
    return { volumes: set.names, services: standby.services, fromNodeId: from.id, toNodeId: to.id, staged };
  }

  private beginFromCopy(tx: Transaction, standby: Standby, move: Omit<Move, 'id' | 'actor'>, actor: string): MoveView {
    if (!current(tx.state, standby)?.copy)
      throw new Refusal('conflict', `the standby of ${standby.service} has changed meanwhile`);
    const [from, to] = [move.fromNodeId, move.toNodeId].map((id) => nodeNameOf(tx.state, id));
    const message = `${standby.service} fails over from ${from} to its copy on ${to}, as of ${new Date(move.staged?.asOfMs ?? 0).toISOString()}`;
    tx.emit({ type: 'standby.failover', message, service: standby.service, node: to, actor });
    return beginMove(tx, { ...move, id: tx.random.id(), actor });
  }

  /** It can't wait for a tick: a copy that went on would create its staging areas again after their removal. */
  private endRounds(state: State): void {
    if (this.rounds.size === 0) return;
    const leaseIds = new Set([...state.volumes.tables.standby.values()].map(({ leaseId }) => leaseId));
    for (const [id, { copying }] of this.rounds) {
      if (leaseIds.has(id)) continue;
      copying?.abort();
      this.rounds.delete(id);
    }
  }

  private tick(state: State, signal: AbortSignal): void {
    const { clock, leases } = this.parts;
    const nowMs = clock.monotonicMs();
    this.endRounds(state);
    for (const standby of [...state.volumes.tables.standby.values()]) {
      const round: Round = this.rounds.get(standby.leaseId) ?? {
        lastBeganMs: -Infinity,
        retryAtMs: Infinity,
        failoverAtMs: 0,
        refusals: new Map(),
      };
      this.rounds.set(standby.leaseId, round);
      const service = state.services.get(standby.service);
      const move = moveOf(state, standby);
      if (!service?.standby || move) round.copying?.abort();
      if (!service?.standby || (move && !givesWay(move))) continue;
      if (isAnswering(state, standby.liveNodeId)) {
        // A service that a move has stopped renews no lease. Its node gets as long to come back as if it did.
        if (move && stopsTasks(move)) round.failoverAtMs = nowMs + LEASE_MS;
        const dueMs = Math.min(round.retryAtMs, round.lastBeganMs + (service.standby.everyMs ?? DEFAULT_EVERY_MS));
        if (!move && !round.copying && nowMs >= dueMs && !awaitsFirstStart(state, standby))
          void this.copyNow(standby, round, signal);
      } else if (service.standby.failover === 'auto' && !isStopped(service) && service.replicas > 0) {
        const isDue =
          !round.isFailingOver && nowMs >= round.failoverAtMs && leases.ownAgesOf(standby).runningMs >= LEASE_MS;
        if (isDue && isAnswering(state, standby.nodeId)) void this.failOverUnattended(standby, round);
      }
    }
  }

  /** A service that still renews its lease with the standby is running, however silent its node is, and is left alone. */
  private async failOverUnattended(standby: Standby, round: Round): Promise<void> {
    const { loop, leases, clock } = this.parts;
    round.isFailingOver = true;
    try {
      const { runningMs } = standby.isLeased ? await leases.agesOf(standby) : { runningMs: LEASE_MS };
      round.failoverAtMs = clock.monotonicMs() + (runningMs < LEASE_MS ? LEASE_MS - runningMs : RETRY_MS);
      if (runningMs < LEASE_MS) return;
      const { move } = await loop.read((state, nowMs) => {
        const objection = whyNotAutomatic(state, standby, nowMs - runningMs);
        if (objection) throw new Refusal('conflict', objection);
        return failoverToCopy(state, nowMs, standby.service);
      });
      if (moveOf(this.parts.state, standby))
        await loop.submit((tx) => isAnswering(tx.state, standby.liveNodeId) || makeWay(tx, standby, 'manager'));
      const automatic = { ...move, staged: move.staged && { ...move.staged, isAutomatic: true } };
      await loop.submit(
        (tx) => isAnswering(tx.state, standby.liveNodeId) || this.beginFromCopy(tx, standby, automatic, 'manager'),
      );
    } catch (error) {
      round.failoverAtMs = Math.max(round.failoverAtMs, clock.monotonicMs() + TICK_MS);
      this.noteProblem(standby, NOT_FAILED_OVER + messageOf(error));
    } finally {
      round.isFailingOver = false;
    }
  }

  private noteProblem(standby: Standby, problem: string): void {
    this.parts.loop.post((tx) => {
      const now = current(tx.state, standby);
      if (!now || now.problem === problem) return;
      if (!now.problem)
        tx.emit({ type: 'standby.behind', message: `the standby of ${now.service}: ${problem}`, service: now.service });
      putStandby(tx, { ...now, problem });
    });
  }

  private async copyNow(found: Standby, round: Round, outer: AbortSignal): Promise<void> {
    const { loop, clock } = this.parts;
    round.copying = new AbortController();
    const signal = AbortSignal.any([outer, round.copying.signal]);
    Object.assign(round, { lastBeganMs: clock.monotonicMs(), retryAtMs: Infinity });
    const recent = [...round.refusals].filter(([, { atMs }]) => clock.monotonicMs() - atMs < REFUSAL_MS);
    let standby = found;
    try {
      const refusals = new Map(recent.map(([nodeId, { message }]) => [nodeId, message]));
      const { nodeId, problem } = await loop.read((state, nowMs) => chooseStandbyNode(state, nowMs, found, refusals));
      if (nodeId !== found.nodeId) {
        await loop.submit((tx) => current(tx.state, found) && relocateStandby(tx, found, nodeId));
        standby = { ...found, nodeId };
      }
      if (nodeId === undefined) throw new Error(problem);
      await this.copy(standby, round, refusals.has(nodeId) ? undefined : problem, signal);
    } catch (error) {
      round.retryAtMs = clock.monotonicMs() + (signal.aborted ? 0 : RETRY_MS);
      if (!signal.aborted) this.noteProblem(standby, messageOf(error));
    } finally {
      round.copying = undefined;
    }
  }

  /** Stages the data on its own node, as of one instant, and then sends the standby's node what has changed. */
  private async copy(begun: Standby, round: Round, objection: string | undefined, signal: AbortSignal): Promise<void> {
    const { loop, staging, leases, clock } = this.parts;
    const { standby, from, to, set, services, tasks } = await loop.read((state) => {
      const standby = current(state, begun);
      const [from, to, set] = [state.nodes.get(begun.liveNodeId), state.nodes.get(begun.nodeId), dataFor(state, begun)];
      if (!standby || !from || !to || !set) throw new Error('it has changed meanwhile');
      if (!isAnswering(state, to.id)) throw new Error(`${to.name} is not answering`);
      const services = standby.services.flatMap((name) => state.services.get(name) ?? []);
      return { standby, from, to, set, services, tasks: tasksOf(state, standby) };
    });
    const { stagingId, leaseId, isLeased } = standby;
    if (isLeased) await leases.agesOf(standby);
    const sources = await staging.measure(from, sourcesOf(set), signal);
    const [foreign] = sources.flatMap(({ foreignWriters = [] }) => foreignWriters);
    // With the service down, that container may be the database itself, and a copy that is made under it is torn.
    if (foreign && !tasks.some(({ status }) => status.up))
      throw new Error(`the container ${foreign}, which is not Berth's to pause, writes to the data`);
    const target = { stagingId, sources, isStandby: true, replaces: 'old-copy' } as const;
    await staging.ask(to, OPEN_STAGING, target, signal).catch((error: unknown) => {
      const isRefused = error instanceof Refusal && error.code === 'conflict';
      if (isRefused && !standby.copy) round.refusals.set(to.id, { message: error.message, atMs: clock.monotonicMs() });
      throw error;
    });
    round.refusals.delete(to.id);
    const imageProblem = staging
      .ask(to, KEEP_IMAGES, { key: stagingId, tasks: services.map(({ spec }) => imageTaskOf(spec)) }, signal)
      .then(() => undefined, messageOf);
    await staging.ask(from, OPEN_STAGING, { stagingId, sources, isStandby: true }, signal);
    const maxPauseMs =
      services.find(({ name }) => name === standby.service)?.standby?.maxPauseMs ?? DEFAULT_MAX_PAUSE_MS;
    const askedAtMs = clock.nowMs();
    const { afterMs, pausedMs } = await staging.ask(from, STAGE, { stagingId, sources, maxPauseMs }, signal);
    const asOfMs = Math.floor(askedAtMs + afterMs);
    let sentBytes = 0;
    const onBytes = (count: number): void => {
      sentBytes += count;
    };
    await staging.pass({ ...target, from, to, reads: 'staged', onBytes }, signal);
    await staging.ask(to, KEEP_COPY, { stagingId, sources, asOfMs }, signal);
    const record = (change: Partial<Standby>): Promise<void> =>
      loop.submit((tx) => {
        const now = current(tx.state, standby);
        if (now) putStandby(tx, { ...now, ...change });
      });
    const copy = { asOfMs, pausedMs: Math.round(pausedMs), sentBytes, sources, isLeased };
    if (standby.copy?.isLeased) await record({ copy });
    const { reachesStandby = true } =
      isLeased && tasks.length > 0 ? await staging.ask(from, CHECK_LEASE, { id: leaseId }, signal) : {};
    const problem =
      objection ??
      (await imageProblem) ??
      (foreign && `the container ${foreign}, which is not Berth's to pause, also writes to the data`) ??
      (reachesStandby
        ? undefined
        : `${from.name} can't reach ${to.name}, so the service stops if it loses the manager`);
    await record({ copy, problem });
  }
}
