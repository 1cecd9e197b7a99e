import type { Spec, Task } from '../../../manager/core/state/records.ts';
import type { Cluster } from '../cluster.ts';
import { type Container, sharesPort } from '../fakes/engine.ts';
import { GIB, type Host } from '../host.ts';
import { type Commit, isOver, nameOf } from '../stored.ts';
import { capOf, gpuBytesFree, memoryOf, portsOf, rackLimitOf, type Tenant } from './fit.ts';

/** Limits can only be broken by a container that starts or a task that is placed, so those are the moments checked. */
export class Limits {
  private readonly cluster: Cluster;
  /** For each task, the most memory that its node has reported since it was placed. A node that shrinks evicts later. */
  private readonly promisedBytes = new Map<string, number>();
  private readonly ended = new Set<string>();

  constructor(cluster: Cluster) {
    this.cluster = cluster;
  }

  committed({ tasks, nodeIds }: Commit): void {
    const { stored } = this.cluster;
    const placed = tasks.filter(({ before, after }) => after.nodeId && !before?.nodeId).map(({ after }) => after);
    for (const { id, nodeId = '' } of nodeIds.size > 0 ? stored.tasks.values() : placed) {
      const bytes = stored.nodes.get(nodeId)?.fingerprint.memoryBytes ?? 0;
      this.promisedBytes.set(id, Math.max(bytes, this.promisedBytes.get(id) ?? 0));
    }
    for (const { after } of tasks) if (isOver(after)) this.ended.add(after.id);
    for (const task of placed) this.checkRack(task, placed);
  }

  starting(host: Host, container: Container): void {
    const { journal } = this.cluster;
    const { task, view } = container;
    const others = host.engine.running();
    const all = [...others, container];
    const tenants = all.map((each) => this.tenantOf(each));
    const what = `${view.name} starts on ${host.name}`;
    const beside = `beside ${others.map((other) => other.view.name).join(', ')}`;

    if (this.ended.has(task.id)) journal.violate('backwards', `${what}, though its task has ended`);
    if (others.some((other) => sharesPort(task, other.task))) journal.violate('host-port', `${what} ${beside}`);
    if (task.container.reservations?.memoryBytes && memoryOf(tenants) > (this.promisedBytes.get(task.id) ?? 0))
      journal.violate('memory', `${what} ${beside}, which makes ${memoryOf(tenants) / GIB} GiB`);
    if (task.gpus?.ids.some((id) => gpuBytesFree(id, tenants) < 0))
      journal.violate('device', `${what} with ${task.gpus.ids} ${beside}`);
    if (this.tenantOf(container).spec.container.deviceRequests && !task.gpus)
      journal.violate('device', `${what} without the GPU that it asked for`);

    const siblings = all.filter((each) => each.task.service === task.service);
    // While releases are mixed, the loosest rule among them holds.
    const caps = siblings.flatMap((each) => this.specsOf(each)).map(capOf);
    const [cap] = caps;
    if (cap && caps.every(({ most }) => siblings.length > most)) journal.violate(cap.invariant, `${what} ${beside}`);
  }

  tenantOf(container: Container): Tenant {
    const { task } = container;
    return {
      spec: this.specsOf(container).at(-1) as Spec,
      gpuIds: task.gpus?.ids ?? [],
      ports: portsOf(task.container),
    };
  }

  private specsOf({ task }: Container): Spec[] {
    return [...(this.cluster.stored.specsOfTask.get(task.id) ?? [])];
  }

  /** As documented, what is on a node that is down doesn't count. */
  private checkRack(task: Task, placed: Task[]): void {
    const { stored, journal } = this.cluster;
    const limit = rackLimitOf(task.spec);
    if (limit === Infinity) return;
    const rackOf = ({ nodeId = '' }: Task): string | undefined => {
      const node = stored.nodes.get(nodeId);
      return node?.status === 'ready' ? node.labels.rack : undefined;
    };
    // One that was placed in the same commit, under another release's rule, may have come after it.
    const counts = (mate: Task): boolean => !isOver(mate) && (mate.spec === task.spec || !placed.includes(mate));
    const mates = stored.tasksOf(task.spec.service).filter((mate) => counts(mate) && rackOf(mate) === rackOf(task));
    if (
      task.desired !== 'shutdown' &&
      rackOf(task) !== undefined &&
      new Set(mates.map(({ slot }) => slot)).size > limit
    )
      journal.violate('distinct', `${nameOf(task)} makes more than ${limit} in a rack: ${mates.map(nameOf)}`);
  }
}
