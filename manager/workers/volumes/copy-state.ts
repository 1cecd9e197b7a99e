import { isAnonymous } from '../../../shared/model/storage.ts';
import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { COPY_LABEL, MARKS_SINCE } from '../../../shared/protocol/volume-marks.ts';
import { EXAMINE_VOLUME, type FoundVolume, TAKE_INVENTORY } from '../../../shared/protocol/volumes.ts';
import type { ApiParts } from '../../api/context.ts';
import { supersede } from '../../core/commands/volumes/originals.ts';
import type { Node } from '../../core/state/records.ts';
import type { Transaction } from '../../core/state/transaction.ts';
import { setAsideKey } from '../../core/state/volumes.ts';
import { followMarks } from '../../core/storage/marks.ts';
import { callNode } from '../../dispatcher/call-node.ts';

interface Copy {
  volume: string;
  copyId: string;
}

export interface CopyState {
  /** `sealed`: it can't be shown that no container has written to it. */
  state: 'absent' | 'unfinished' | 'sealed';
  listed?: FoundVolume | undefined;
}

/** To be asked before each call that deletes or overwrites a move's copy, since an agent before 0.7.0 obeys any. */
export async function inspectCopy(
  parts: Pick<ApiParts, 'dispatcher'>,
  node: Node,
  { volume, copyId }: Copy,
  signal: AbortSignal,
): Promise<CopyState> {
  const { found, running } = await callNode(parts, node, { call: EXAMINE_VOLUME, params: { volume }, signal });
  if (found?.labels[COPY_LABEL] !== copyId) return { state: 'absent' };
  const { volumes } = await callNode(parts, node, { call: TAKE_INVENTORY, params: { paths: [] }, signal });
  const listed = volumes.find(({ name }) => name === volume);
  // An older agent leaves unfinished copies out of its stock, and anonymous volumes too.
  const isUnfinished = isAtLeast(node.agentVersion, MARKS_SINCE)
    ? listed?.mark?.role === 'unfinished'
    : !listed && !isAnonymous(volume) && running.length === 0;
  return { state: isUnfinished ? 'unfinished' : 'sealed', listed };
}

/** The copy of a move that did not finish has been discarded, or is to be kept. */
export function endCopy(tx: Transaction, node: Node, { volume, copyId }: Copy, { state, listed }: CopyState): void {
  const [{ setAside }, key] = [tx.state.volumes.tables, setAsideKey({ nodeId: node.id, volume })];
  // The node may know that the move did finish.
  if (state === 'sealed' && listed) followMarks(tx, node.id, [listed]);
  if (setAside.get(key)?.copyId !== copyId) return;
  setAside.delete(key);
  if (state !== 'sealed') return;
  supersede(tx, node.id, volume);
  const remove = `"berth volume rm ${volume} --node ${node.name}" removes it`;
  const message = `the copy of ${volume} on ${node.name} is kept, since a container may have written to it; ${remove}`;
  tx.emit({ type: 'volume.copy-kept', message, node: node.name });
}
