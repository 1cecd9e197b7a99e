// Drains a node together with its data. A service with a standby fails over, and `--with-data` moves the rest.
import type { NodeChange } from '../../../shared/api/schemas.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { changeNode } from '../../core/commands/nodes.ts';
import { type Move, movesUnderWay } from '../../core/commands/volumes/moves.ts';
import { targetsFor } from '../../core/plan/volume-move.ts';
import { findNode } from '../../core/state/find.ts';
import { isAnswering } from '../../core/state/queries.ts';
import type { Node } from '../../core/state/records.ts';
import type { State } from '../../core/state/state.ts';
import { type DataSet, dataSetOf, ownDataOf } from '../../core/storage/data-sets.ts';
import { dataNameOf } from '../../core/storage/mounts.ts';
import type { InventoryWorker } from '../inventory.ts';
import type { WorkerContext } from '../run.ts';
import { beginPrepared, type VolumeMover } from './mover.ts';
import type { StandbyWorker } from './standby.ts';

/** How many nodes are tried for each data set. */
const MAX_TRIED = 10;

type Parts = Pick<WorkerContext, 'loop'> & { inventory: InventoryWorker; mover: VolumeMover; standbys: StandbyWorker };
type Planned = Omit<Move, 'id' | 'actor'>;

/** The data sets that slots are pinned to on a node, those of removed services too, but for the `taken` names. */
function dataSetsOn(state: State, node: Node, taken: string[]): DataSet[] {
  const names = [...state.pins.byNode.of(node.id).values()]
    .flatMap((pin) => ownDataOf(state, pin, node.id))
    .map((data) => dataNameOf(node, data));
  const sets: DataSet[] = [];
  // Sorted, so that a folder comes before the paths inside it.
  for (const name of [...new Set(names)].sort())
    if (![taken, ...sets.map((set) => set.names)].some((each) => each.includes(name)))
      sets.push(dataSetOf(state, node.id, [name]));
  return sets;
}

/** Finds a node for each data set, and keeps a stack's sets together where it can. Refuses if one has nowhere to go. */
async function planMoves({ loop, mover }: Parts, node: Node, planned: Planned[]): Promise<void> {
  const stackOf = (state: State, services: string[]): string | undefined => state.services.get(services[0])?.stack;
  const taken = (state: State): string[] =>
    [...movesUnderWay(state), ...planned].flatMap((move) => (move.fromNodeId === node.id ? move.volumes : []));
  for (const set of await loop.read((state) => dataSetsOn(state, node, taken(state)))) {
    const [name = ''] = set.names;
    const targets = await loop.read((state) => {
      if (taken(state).includes(name)) return undefined;
      const stack = stackOf(
        state,
        set.slots.map(({ service }) => service),
      );
      const preferred = planned.find(({ services }) => stack && stackOf(state, services) === stack)?.toNodeId;
      const load = ({ id }: Node): number =>
        id === preferred ? -1 : planned.filter(({ toNodeId }) => toNodeId === id).length;
      return targetsFor(state, set).sort((a, b) => load(a) - load(b));
    });
    if (!targets) continue;
    const [objections, count]: [string[], number] = [[], planned.length];
    for (const to of targets.slice(0, MAX_TRIED)) {
      await mover.prepare(name, { to: to.id, from: node.id }).then(
        ({ move }) => planned.push(move),
        (error: unknown) => objections.push(messageOf(error)),
      );
      if (planned.length > count) break;
    }
    const why = [...new Set(objections)].slice(0, 3).join('; ') || 'no other node is active';
    if (planned.length === count)
      throw new Refusal('conflict', `nothing was changed, since ${name} can't leave ${node.name}: ${why}`);
  }
}

/** Sets a node to `drain`, and begins the moves in the same commit, so that their tasks run on while they are copied. */
export async function drainNode(
  parts: Parts,
  name: string,
  change: NodeChange,
  withData: boolean,
  actor: string,
): Promise<void> {
  const { loop, inventory, standbys } = parts;
  const node = await loop.read((state) => {
    const found = findNode(state, name);
    if (withData && !isAnswering(state, found.id))
      throw new Refusal('conflict', `${found.name} is not answering, so its data can't be moved`);
    return found;
  });
  if (withData) await inventory.refreshAll();
  else
    await inventory.refreshFor((state) =>
      [...state.tasksByNode.of(node.id).values()].map(({ spec }) => state.services.get(spec.service)),
    );
  const planned = await standbys.failoversOff(node.id);
  if (withData) await planMoves(parts, node, planned);
  await loop.submit((tx) => {
    for (const move of planned) beginPrepared(tx, move, actor);
    changeNode(tx, node.id, change, actor);
  });
}
