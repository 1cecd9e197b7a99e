import type { Spec } from '../../../manager/core/state/records.ts';
import type { Cluster } from '../cluster.ts';
import type { Container } from '../fakes/engine.ts';
import type { Host } from '../host.ts';
import type { Commit } from '../stored.ts';

/** A stack with a second service has one replica of each, and both mount one volume. */
export const MATE = 'mate';

export function partnerOf({ stack, service }: Spec): string {
  return service === `${stack}_${MATE}` ? `${stack}_${stack}` : `${stack}_${MATE}`;
}

/** Names the data that holds a slot, if any does. A service and its mate have the same. */
function dataOf({ container, placement }: Spec, slot: string): string | undefined {
  const [mount] = container.mounts ?? [];
  const [base = ''] = slot.split('-');
  const sticks = mount?.type === 'volume' && !mount.driverOptions && placement.sticky !== false && /^\d+$/.test(base);
  return sticks ? `${mount.source} of slot ${base}` : undefined;
}

/** Where slots have written, as the engines saw it. It reads no pin. */
export class Data {
  private readonly cluster: Cluster;
  private readonly writtenOn = new Map<string, string>();
  private readonly madeOnNodeId = new Map<string, string>();

  constructor(cluster: Cluster) {
    this.cluster = cluster;
  }

  committed({ tasks }: Commit): void {
    for (const { after } of tasks) {
      const data = dataOf(after.spec, after.slot);
      if (data && after.nodeId && after.status.containerId) this.madeOnNodeId.set(data, after.nodeId);
    }
  }

  starting(host: Host, { task, view }: Container): void {
    const { stored, journal } = this.cluster;
    const [spec] = stored.specsOfTask.get(task.id) ?? [];
    const data = spec && dataOf(spec, task.slot);
    if (!data) return;
    const home = this.writtenOn.get(data);
    if (home !== undefined && home !== host.name)
      journal.violate('data', `${view.name} starts on ${host.name}, and ${data} is on ${home}`);
    this.writtenOn.set(data, host.name);
  }

  /** The node that a slot has to wait for: the one where it has had a container. */
  homeOf(spec: Spec, slot: string): string | undefined {
    return this.madeOnNodeId.get(dataOf(spec, slot) ?? '');
  }
}
