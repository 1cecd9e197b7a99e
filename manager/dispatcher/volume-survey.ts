import type { Call } from '../../shared/protocol/call.ts';
import { isAtLeast, SINCE } from '../../shared/protocol/gates.ts';
import { COPY_LABEL } from '../../shared/protocol/volume-marks.ts';
import { EXAMINE_VOLUME, LIST_ANONYMOUS, MAX_INVENTORY_PATHS, TAKE_INVENTORY } from '../../shared/protocol/volumes.ts';
import type { Clock } from '../../shared/util/clock.ts';
import { withDeadline } from '../../shared/util/wait.ts';
import { holdersOf, type NodeSurvey } from '../core/commands/restore/later-moves.ts';
import { dataKey } from '../core/state/pins.ts';
import { someOf } from '../core/state/queries.ts';
import type { State } from '../core/state/state.ts';
import { hasVolume } from '../core/storage/inventory.ts';
import { pinnedDataName } from '../core/storage/mounts.ts';
import type { Session } from './session.ts';

// Asks a node for its volumes after a restore, to find the moves and writes that the store doesn't know of.

const ANSWER_TIMEOUT_MS = 15_000;

/**
 * Whether the node can list its volumes, and the store has volumes that could have moved or services that could have
 * made some.
 */
export function isWorthSurveying({ pins, volumes, services }: State, { hello }: Session): boolean {
  const hasVolumes =
    (services.size > 0 && isAtLeast(hello.version, SINCE.storageFacts)) ||
    someOf(pins.tables.pin.values(), ({ kind }) => kind === 'volume') ||
    someOf(volumes.inventories.values(), (each) => each.volumes.length > 0);
  return (
    hasVolumes && isAtLeast(hello.version, TAKE_INVENTORY.since) && hello.facts.fingerprint.engine?.reachable === true
  );
}

/** The paths that slots are pinned to, on any node. */
function pinnedPaths(state: State): string[] {
  const pins = [...state.pins.tables.pin.values()].filter(({ kind }) => kind === 'path');
  return [...new Set(pins.map((pin) => pinnedDataName(state, pin)))].slice(0, MAX_INVENTORY_PATHS);
}

/** Lists a node's volumes, with details of the data that may have been moved. Undefined if the node doesn't answer. */
export async function surveyVolumes(state: State, clock: Clock, session: Session): Promise<NodeSurvey | undefined> {
  const { nodeId, hello, streams } = session;
  async function ask<Params, Result>(call: Call<Params, Result>, params: Params): Promise<Result> {
    return call.result.parse(
      await withDeadline(clock, ANSWER_TIMEOUT_MS, (late) => streams.call(call.name, params, late)),
    );
  }
  const mayHaveMoved = (name: string): boolean =>
    state.pins.byData.of(dataKey({ kind: 'volume', name })).size > 0 ||
    state.volumes.setAsideByNode.of(nodeId).has(name) ||
    holdersOf(state, name).some((id) => id !== nodeId || !hasVolume(state.volumes.inventories.get(id), name));
  try {
    const volumes: NodeSurvey['volumes'] = [];
    const anonymous = isAtLeast(hello.version, SINCE.storageFacts) ? await ask(LIST_ANONYMOUS, {}) : [];
    const written = anonymous.flatMap(({ volume, isWritten }) => (isWritten ? volume : []));
    const paths = isAtLeast(hello.version, SINCE.folderMarks) ? pinnedPaths(state) : [];
    const { volumes: listed, folders } = await ask(TAKE_INVENTORY, { paths, anonymous: written });
    for (const volume of listed) {
      const seen = mayHaveMoved(volume.name) ? await ask(EXAMINE_VOLUME, { volume: volume.name }) : undefined;
      const isInUse = seen?.running.some(({ isTask }) => isTask) ?? false;
      volumes.push({ ...volume, copyId: seen?.found?.labels[COPY_LABEL], isInUse });
    }
    return { volumes, taskIds: hello.taskIds, anonymous, folders: folders?.filter(({ isGone }) => !isGone) };
  } catch {
    return undefined;
  }
}
