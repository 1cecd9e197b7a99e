import type { Service, Task } from '../../../manager/core/state/records.ts';
import type { Cluster } from '../cluster.ts';
import { type Commit, nameOf } from '../stored.ts';

/** A run begins because someone asked or because it is due, and no slot of it is done twice. */
export class Jobs {
  private readonly cluster: Cluster;
  private readonly known = new Map<string, { job: NonNullable<Service['job']>; doneSlots: Set<string> }>();

  constructor(cluster: Cluster) {
    this.cluster = cluster;
  }

  committed({ tasks, events }: Commit): void {
    const { stored, journal, time } = this.cluster;
    const wasAsked = (name: string): boolean => events.some(({ service, actor }) => service === name && actor);
    // A change to the service may be a reason to do it all again.
    for (const name of this.known.keys())
      if (wasAsked(name) || !stored.services.get(name)?.job) this.known.delete(name);
    for (const { name, job } of stored.services.values()) {
      if (!job) continue;
      const { job: before = job, doneSlots = new Set<string>() } = this.known.get(name) ?? {};
      const { nextAtMs = Infinity } = before;
      const wasDue = nextAtMs <= time.nowMs && (job.nextAtMs ?? 0) > nextAtMs;
      if (job.run > before.run + Number(wasDue) + Number(before.isQueued ?? false) || job.run < before.run)
        journal.violate('job', `${name} went from run ${before.run} to ${job.run}`);
      if (wasDue) journal.reach('a scheduled run is due');
      this.known.set(name, { job, doneSlots });
    }
    const doneSlotsOf = ({ spec }: Task): Set<string> | undefined => this.known.get(spec.service)?.doneSlots;
    for (const { before, after } of tasks) {
      if (before?.desired === 'running' && after.status.state === 'complete' && !wasAsked(after.spec.service))
        doneSlotsOf(after)?.add(after.slot);
    }
    for (const { before, after } of tasks) {
      if (after.desired === 'running' && before?.desired !== 'running' && doneSlotsOf(after)?.has(after.slot))
        journal.violate('job', `${nameOf(after)} is to run, though its slot has completed`);
    }
  }
}
