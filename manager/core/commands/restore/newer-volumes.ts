import type { Transaction } from '../../state/transaction.ts';
import { isSoleReplica, stickyOf } from '../../storage/mounts.ts';
import { originOn } from '../../storage/pinning.ts';
import type { Surveys } from './later-moves.ts';

/** Pins slots to the anonymous volumes that they first wrote to after the backup was taken. The latest one has the data. */
export function pinNewerVolumes({ state }: Transaction, surveys: Surveys): void {
  const written = [...surveys].flatMap(([nodeId, { anonymous = [] }]) =>
    anonymous.flatMap((volume) => (volume.isWritten ? { ...volume, nodeId } : [])),
  );
  for (const { volume: name, slot = '', target, lineage, nodeId, ...rest } of written.sort(
    (a, b) => (b.sinceMs ?? 0) - (a.sinceMs ?? 0),
  )) {
    const [service, node] = [state.services.get(rest.service), state.nodes.get(nodeId)];
    if (!service || !node || (service.lineage ?? 'first') !== lineage) continue;
    const data = { kind: 'volume', name, target } as const;
    const holds = stickyOf(service.spec.placement, target) ?? isSoleReplica(service);
    const isPinned = [...state.pins.byService.of(service.name).values()].some(
      (pin) => pin.slot === slot && pin.target === target,
    );
    const isSlot = slot === '1' || state.slotTasks(service.name, slot).length > 0;
    if (!holds || !isSlot || isPinned || slot === nodeId || state.pins.unpinnedAt(nodeId, data)) continue;
    const place = { nodeId, nodeName: node.name, origin: originOn(state, nodeId, data) };
    state.pins.tables.pin.put({ service: service.name, slot, ...data, ...place, lineage, isAnonymous: true });
  }
}
