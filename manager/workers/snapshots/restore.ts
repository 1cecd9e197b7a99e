// Fills a staging area from the repository, and then begins the move that puts it in place. Until then nothing is stopped.
import { shortVolumeName } from '../../../shared/model/storage.ts';
import { OPEN_STAGING, RECEIVE_ARCHIVE } from '../../../shared/protocol/staging.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { pause } from '../../../shared/util/wait.ts';
import { beginMove, findMove } from '../../core/commands/volumes/moves.ts';
import { checkStillThere, type PlannedRestore } from '../../core/snapshots/restore.ts';
import { findNode } from '../../core/state/find.ts';
import { beginStep, type Run, type RunParts } from './runs.ts';

const POLL_MS = 200;

async function download(
  { staging }: RunParts,
  run: Run,
  { to }: PlannedRestore,
  { stagingId, saved, source }: PlannedRestore['parts'][number] & { stagingId: string },
): Promise<void> {
  const ended = new AbortController();
  const { signal, noteBytes } = staging.watchForStall(AbortSignal.any([run.signal, ended.signal]));
  beginStep(run, `Reading ${shortVolumeName(source.name)} onto ${to.name}`);
  try {
    const { id: transfer, pipe } = staging.transfers.beginPipe({ receiver: to.id }, signal, (count) => {
      noteBytes();
      run.view.stepBytes += count;
    });
    const received = staging.ask(to, RECEIVE_ARCHIVE, { stagingId, source, transfer }, signal);
    // If the node has cut the stream short, its own words say why.
    const sent = run.restic.dump(saved, pipe, signal).catch(async (error: unknown) => {
      if (!(error instanceof Refusal)) await received;
      throw error;
    });
    await Promise.all([received, sent]);
  } finally {
    ended.abort();
  }
}

export async function carryOutRestores(parts: RunParts, run: Run, restores: PlannedRestore[]): Promise<void> {
  const { loop, staging, clock } = parts;
  for (const restore of restores) {
    const { to, fromNodeId, volumes, services, pins, isSourceLost } = restore;
    const sources = restore.parts.map(({ source }) => source);
    // Replicas' volumes on different nodes may have one name, and a name has one move at a time.
    while (await loop.read((state) => findMove(state, run.view.moves.at(-1)?.id))) {
      run.signal.throwIfAborted();
      await pause(clock, POLL_MS, run.signal);
    }
    await staging.withArea([to], async (stagingId) => {
      await staging.ask(to, OPEN_STAGING, { stagingId, sources, replaces: 'anything' }, run.signal);
      for (const part of restore.parts) await download(parts, run, restore, { ...part, stagingId });
      const staged = { kind: 'restore', step: 'stopping', stagingId, sources, pins, isSourceLost } as const;
      const move = await loop.submit((tx) => {
        findNode(tx.state, to.id);
        checkStillThere(tx.state, restore);
        const ends = { fromNodeId, toNodeId: to.id };
        return beginMove(tx, { id: tx.random.id(), actor: run.actor ?? 'manager', volumes, services, staged, ...ends });
      });
      run.view.moves.push(move);
    });
  }
}
