// One attempt at a move, failover or restore that goes through a staging area. It goes on from the move's stored step.

import type { MoveView } from '../../../shared/api/volumes.ts';
import { CHECK_COPY, PLACE_STAGED, type Replaces } from '../../../shared/protocol/staging.ts';
import { KEEP_IMAGES } from '../../../shared/protocol/standby.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { advanceMove, finishMove, type Move, movesUnderWay } from '../../core/commands/volumes/moves.ts';
import { putStandby } from '../../core/commands/volumes/standbys.ts';
import { imageTaskOf } from '../../core/images/supply.ts';
import type { Node } from '../../core/state/records.ts';
import type { StagedMove } from '../../core/state/volumes.ts';
import { dataOutside } from '../../core/storage/data-sets.ts';
import type { WorkerContext } from '../run.ts';
import type { CopyProgress } from './copy.ts';
import type { Leases } from './leases.ts';
import type { Pass, Staging } from './staging.ts';

/** Passes are repeated while the services run, until one is this short or this many have been made. */
const SHORT_PASS_MS = 1500;
const MAX_LIVE_PASSES = 3;

const REPLACES: Record<StagedMove['kind'], Replaces> = {
  move: 'nothing',
  failover: 'old-copy',
  restore: 'anything',
  snapshot: 'nothing',
};

/** A failure that another attempt would only repeat. */
export class Hopeless extends Refusal {
  constructor(message: string) {
    super('conflict', message);
  }
}

export interface StagedAttempt {
  move: Move & { staged: StagedMove };
  progress: CopyProgress;
  signal: AbortSignal;
  /** Waits until the move's nodes answer and, if its tasks are being stopped, until they have. */
  whenReady(): Promise<{ from: Node; to: Node }>;
}

type Parts = WorkerContext & { staging: Staging; leases: Leases };

/** A copy that its node has lost is forgotten, so that it is neither offered nor tried again. */
export async function checkCopy(
  { loop, staging }: Parts,
  staged: StagedMove,
  to: Node,
  signal: AbortSignal,
): Promise<void> {
  const { stagingId, sources, asOfMs = 0 } = staged;
  if ((await staging.ask(to, CHECK_COPY, { stagingId, sources, asOfMs }, signal)).isWhole) return;
  const problem = `${to.name} has lost its copy, as it does if its volumes are pruned; "berth snapshot restore" goes back to a snapshot`;
  await loop.submit((tx) => {
    const standby = [...tx.state.volumes.tables.standby.values()].find((each) => each.stagingId === stagingId);
    if (standby) putStandby(tx, { ...standby, copy: undefined, problem });
  });
  throw new Hopeless(problem);
}

/**
 * Has a node fetch the images of the services that are moving to it, and keep those and no others until the next call.
 * An image that can't be fetched now is left to the task, whose reason then says why.
 */
export async function keepImagesOfMoves({ loop, staging }: Parts, to: Node, signal: AbortSignal): Promise<void> {
  const tasks = await loop.read((state) =>
    movesUnderWay(state)
      .flatMap(({ toNodeId, staged, services }) => (toNodeId === to.id && staged?.kind === 'move' ? services : []))
      .flatMap((name) => state.services.get(name) ?? [])
      .map(({ spec }) => imageTaskOf(spec)),
  );
  await staging.ask(to, KEEP_IMAGES, { key: 'moves', tasks }, signal).catch(() => undefined);
}

export async function carryOutStaged(
  parts: Parts,
  { move, progress, signal, whenReady }: StagedAttempt,
): Promise<void> {
  const { loop, clock, staging, leases } = parts;
  const { id, staged } = move;
  const { kind, stagingId, sources, isSourceLost, asOfMs } = staged;
  const pass = async (state: MoveView['state'], how: Pick<Pass, 'reads' | 'comparesAll'>): Promise<number> => {
    const ends = await whenReady();
    const startMs = clock.monotonicMs();
    Object.assign(progress, { state, reason: null });
    const onBytes = (count: number): void => {
      progress.copiedBytes += count;
    };
    await staging.pass(
      { stagingId, sources, ...ends, ...how, isStandby: kind === 'failover', replaces: REPLACES[kind], onBytes },
      signal,
    );
    return clock.monotonicMs() - startMs;
  };

  if (staged.step === 'copying') {
    await pass('copying', { reads: 'running' });
    // The services still run, so no download adds to their downtime.
    if (kind === 'move') await keepImagesOfMoves(parts, (await whenReady()).to, signal);
    // Both nodes read every file and compare checksums. A failover's first pass has just done so.
    let tookMs = await pass('verifying', { reads: 'running', comparesAll: kind === 'move' });
    for (let count = 0; count < MAX_LIVE_PASSES && tookMs > SHORT_PASS_MS; count++)
      tookMs = await pass('verifying', { reads: 'running' });
    await loop.submit((tx) => {
      const added = dataOutside(tx.state, move.fromNodeId, move.volumes);
      if (added) throw new Hopeless(`its services have begun to use ${added} meanwhile`);
      advanceMove(tx, id, 'stopping');
    });
  }
  if (staged.step !== 'placing') {
    if (kind !== 'restore' && !isSourceLost) await pass('stopping', { reads: 'stopped' });
    if (asOfMs !== undefined) await checkCopy(parts, staged, (await whenReady()).to, signal);
    if (isSourceLost) await leases.awaitEnd(move, progress, signal);
    await whenReady();
    const objection = await leases.lateObjectionTo(move);
    if (objection) throw new Hopeless(objection);
    await loop.submit((tx) => advanceMove(tx, id, 'placing'));
  }
  const { to } = await whenReady();
  const request = { stagingId, moveId: id, sources, replaces: REPLACES[kind], asOfMs };
  const placed = await staging.ask(to, PLACE_STAGED, request, signal);
  if (signal.aborted) throw new Refusal('unavailable', 'the move has ended');
  const kept = placed.kept.map(({ keptAs }) => ({ name: keptAs, node: to.name, state: 'superseded' as const }));
  await loop.submit((tx) =>
    finishMove(tx, id, { copiedBytes: progress.copiedBytes, warnings: progress.warnings, kept }),
  );
}
