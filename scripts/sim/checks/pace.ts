import type { Service, Task } from '../../../manager/core/state/records.ts';
import type { UpdateConfig } from '../../../shared/model/spec.ts';
import type { Cluster } from '../cluster.ts';
import { type Commit, isOver, nameOf } from '../stored.ts';

export function updateConfigOf({ update, updateConfig, rollbackConfig }: Service): UpdateConfig {
  return update?.config ?? (update?.kind === 'rollback' ? rollbackConfig : updateConfig) ?? {};
}

/** Counts the slots that an update is switching: from when a working task is given up until its heir's container is up. */
export class Pace {
  private readonly cluster: Cluster;
  private readonly heirIds = new Set<string>();

  constructor(cluster: Cluster) {
    this.cluster = cluster;
  }

  committed(commit: Commit): void {
    const { stored, journal } = this.cluster;
    for (const id of this.heirIds) if (!this.isSwitching(stored.tasks.get(id))) this.heirIds.delete(id);
    for (const { before, after } of commit.tasks) {
      const service = stored.services.get(after.spec.service);
      if (!service || service.job || !before || before.desired === after.desired) continue;
      if (commit.events.some((event) => event.type === 'service.removed' && event.service === service.name)) continue;
      const mates = stored.tasksOf(service.name).filter(({ slot }) => slot === after.slot);
      const heir = mates
        .sort((a, b) => b.serial - a.serial)
        .find((mate) => mate.desired !== 'shutdown' && mate.spec === service.spec);
      const old =
        after === heir
          ? mates.find(({ desired, id }) => desired === 'running' && id !== heir.id)
          : { ...after, desired: before.desired };
      if (
        !heir ||
        !old ||
        (old.spec === service.spec && !heir.isMove) ||
        !this.couldStay(old, commit) ||
        !this.isSwitching(heir)
      )
        continue;
      // It may be giving way to the successor of an earlier update, which now serves in its place.
      const isCovered = after !== heir && mates.some(({ desired, status }) => desired === 'running' && status.up);
      if (isCovered || this.heirIds.has(heir.id)) continue;
      this.heirIds.add(heir.id);
      const heirs = [...this.heirIds].flatMap((id) => stored.tasks.get(id) ?? []);
      const switching = heirs.filter(({ spec }) => spec === service.spec);
      journal.reach(switching.length > 1 ? 'slots switch side by side' : 'a slot switches');
      const { parallelism = 1 } = updateConfigOf(service);
      if (parallelism > 0 && switching.length > parallelism)
        journal.violate('parallelism', `${switching.map(nameOf).join(' and ')} are switched at once`);
    }
  }

  /** It works, and only the update can be why it goes. */
  private couldStay({ desired, status, nodeId = '' }: Task, { nodeIds }: Commit): boolean {
    const { stored } = this.cluster;
    const node = stored.nodes.get(nodeId);
    const isSound = node?.status === 'ready' && node.availability !== 'drain' && node.engineLostAtMs === undefined;
    return desired === 'running' && status.up === true && !status.crashes && isSound && !nodeIds.has(nodeId);
  }

  private isSwitching(heir: Task | undefined): boolean {
    const { stored, everUp } = this.cluster;
    if (!heir || heir.desired === 'shutdown' || isOver(heir) || heir.status.crashes || everUp.has(heir.id))
      return false;
    const node = stored.nodes.get(heir.nodeId ?? '');
    return (
      stored.services.get(heir.spec.service)?.spec === heir.spec && node?.status === 'ready' && !node.engineLostAtMs
    );
  }
}
