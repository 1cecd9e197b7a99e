// Saves one set: has its node copy the data as of one instant, and passes each source to restic as a tar stream.
import { shortVolumeName } from '../../../shared/model/storage.ts';
import { OPEN_STAGING, RUN_BEFORE, SEND_ARCHIVE, type Source, STAGE } from '../../../shared/protocol/staging.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { mountsOfSource, type PlannedSet } from '../../core/snapshots/coverage.ts';
import {
  fileNameOf,
  type SavedPart,
  type SetHeading,
  type SnapshotSet,
  tagsOfPart,
} from '../../core/snapshots/sets.ts';
import { baseOf, isWanted } from '../../core/state/queries.ts';
import type { Node } from '../../core/state/records.ts';
import { whatHappensTo } from '../../core/storage/messages.ts';
import { beginStep, despiteLocks, type Run, type RunParts } from './runs.ts';

const BEFORE_TIMEOUT_MS = 3_600_000;

export interface SetToSave {
  set: PlannedSet;
  node: Node;
  /** The set's sources, as its node has measured them. */
  sources: Source[];
  /** The set's number in its run. */
  number: number;
}

function servicesIn({ uses }: PlannedSet): string[] {
  return [...new Set(uses.map(({ service }) => service))].sort();
}

async function runBeforeCommands({ loop, staging }: RunParts, run: Run, { set, node }: SetToSave): Promise<void> {
  const slots = new Map(set.uses.map((use) => [`${use.service}/${use.slot}`, use]));
  for (const { service, slot, config } of slots.values()) {
    if (!config.before) continue;
    const task = await loop.read((state) =>
      state.tasksOf(service).find((each) => isWanted(each) && baseOf(each) === slot && each.status.state === 'running'),
    );
    if (!task) {
      run.view.warnings.push(`${service} is not running, so its "before" command was not run`);
      continue;
    }
    beginStep(run, `Running the "before" command of ${service}`);
    const params = { taskId: task.id, command: config.before, timeoutMs: BEFORE_TIMEOUT_MS };
    await staging.ask(node, RUN_BEFORE, params, run.signal);
  }
}

async function stage(
  { staging, mover, clock }: RunParts,
  run: Run,
  { set, node, sources }: SetToSave,
  stagingId: string,
): Promise<Pick<SetHeading, 'atMs' | 'pausedMs'>> {
  const lastPass = async (signal: AbortSignal): Promise<Pick<SetHeading, 'atMs' | 'pausedMs'>> => {
    const askedAtMs = clock.nowMs();
    const params = { stagingId, sources, maxPauseMs: set.maxPauseMs };
    const { afterMs, pausedMs } = await staging.ask(node, STAGE, params, signal);
    return { atMs: Math.floor(askedAtMs + afterMs), pausedMs: Math.ceil(pausedMs) };
  };
  const services = servicesIn(set);
  beginStep(run, `Copying the data of ${services.join(', ')} on ${node.name}`);
  if (set.method === 'pause') return lastPass(run.signal);
  await staging.ask(node, STAGE, { stagingId, sources }, run.signal);
  beginStep(run, `Stopping ${services.join(', ')}`);
  const startMs = clock.monotonicMs();
  const { atMs } = await mover.whileStopped(
    { nodeId: node.id, volumes: set.names, services, actor: run.actor ?? 'manager' },
    (ended) => lastPass(AbortSignal.any([run.signal, ended])),
  );
  return { atMs, pausedMs: Math.ceil(clock.monotonicMs() - startMs) };
}

async function upload(
  { staging }: RunParts,
  run: Run,
  { set, node }: SetToSave,
  { stagingId, source, file, tags }: { stagingId: string; source: Source; file: string; tags: string[] },
): Promise<string> {
  const ended = new AbortController();
  const { signal, noteBytes } = staging.watchForStall(AbortSignal.any([run.signal, ended.signal]));
  try {
    const { id: transfer, pipe: stream } = staging.transfers.beginPipe({ sender: node.id }, signal, (count) => {
      noteBytes();
      run.view.stepBytes += count;
    });
    const from = set.method === 'live' ? 'running' : 'staged';
    const whole = staging.ask(node, SEND_ARCHIVE, { stagingId, source, transfer, from }, signal);
    let refusal: unknown;
    whole.catch((error: unknown) => {
      refusal = error;
    });
    // A node that fails also cuts its stream short, and its own words say more.
    return await run.restic.save({ file, host: node.name, tags, stream, whole }, signal).catch((error: unknown) => {
      throw signal.aborted || error instanceof Refusal ? error : (refusal ?? error);
    });
  } finally {
    ended.abort();
  }
}

/** Gives a signal that is aborted if a move, failover or restore takes the data, which could leave half of it copied. */
function watchForMoves({ loop, state }: RunParts, { names, nodeId }: PlannedSet): { signal: AbortSignal; end(): void } {
  const moved = new AbortController();
  const check = (): void => {
    for (const move of names.flatMap((name) => state.volumes.tables.volumeMove.get(name) ?? []))
      if (move.staged?.kind !== 'snapshot' && [move.fromNodeId, move.toNodeId].includes(nodeId))
        moved.abort(new Error(whatHappensTo(move)));
  };
  check();
  return { signal: moved.signal, end: loop.listen(check) };
}

export async function saveSet(parts: RunParts, outer: Run, toSave: SetToSave): Promise<SnapshotSet> {
  const { staging, clock, state } = parts;
  const { set, node, sources, number } = toSave;
  const moves = watchForMoves(parts, set);
  const run = { ...outer, signal: AbortSignal.any([outer.signal, moves.signal]) };
  try {
    moves.signal.throwIfAborted();
    return await staging.withArea([node], async (stagingId) => {
      const isLive = set.method === 'live';
      if (!isLive) await staging.ask(node, OPEN_STAGING, { stagingId, sources }, run.signal);
      await runBeforeCommands(parts, run, toSave);
      const instant = isLive ? { atMs: clock.nowMs(), pausedMs: 0 } : await stage(parts, run, toSave, stagingId);
      moves.signal.throwIfAborted();
      if (!isLive) moves.end();
      const heading = {
        ...{ cluster: state.cluster.id, id: run.view.id, number, node: node.name, ...instant },
        ...{ isManual: run.actor !== undefined, images: [] },
      };
      const saved: SavedPart[] = [];
      for (const source of sources) {
        const part = { source, mounts: mountsOfSource(set, source.name, node.name) };
        const [file, tags] = [fileNameOf(part), tagsOfPart(heading, sources.length, part)];
        beginStep(run, `Saving ${shortVolumeName(source.name)}`);
        const resticId = await despiteLocks(clock, run, () =>
          upload(parts, run, toSave, { stagingId, source, file, tags }),
        );
        saved.push({ ...part, resticId, file: `/${file}` });
      }
      return { ...heading, parts: saved };
    });
  } catch (error) {
    throw moves.signal.reason ?? error;
  } finally {
    moves.end();
  }
}
