import type { Service, Task } from '../../../manager/core/state/records.ts';
import type { Cluster } from '../cluster.ts';
import type { Container } from '../fakes/engine.ts';
import type { Host } from '../host.ts';
import type { Invariant } from '../journal.ts';
import type { Commit } from '../stored.ts';
import { updateConfigOf } from './pace.ts';

/** An agent that is back, or whose engine is, waits 3 s for a manager and then has to stop the container. */
const FENCE_CATCH_UP_MS = 8000;

interface Ban {
  invariant: Invariant;
  /** It rests on the earlier copy's agent, which can stop nothing while it or its engine is away. */
  needsAgent: boolean;
}

function banOn(service: Service, task: Task, earlier: Task): Ban | undefined {
  // Whoever asks for start-first asks for two copies, during an update.
  const isAskedFor = updateConfigOf(service).order === 'start-first' && task.spec !== earlier.spec;
  if (isAskedFor) return undefined;
  if (service.mode === 'global') return { invariant: 'global', needsAgent: false };
  const isShared = service.spec.container.mounts?.some((mount) => mount.type === 'volume' && mount.driverOptions);
  const rule = service.spec.placement.onDisconnect ?? (isShared && service.replicas === 1 ? 'wait' : undefined);
  return rule && { invariant: 'second-copy', needsAgent: rule === 'stop' };
}

/** Two containers of one slot. The rules that count are those of when the manager let the later one run. */
export class Copies {
  private readonly cluster: Cluster;
  /** By the later task's id and the earlier one's. */
  private readonly bans = new Map<string, Ban>();

  constructor(cluster: Cluster) {
    this.cluster = cluster;
  }

  committed({ tasks }: Commit): void {
    const { stored } = this.cluster;
    for (const { before, after } of tasks) {
      const service = stored.services.get(after.spec.service);
      if (!service || after.desired !== 'running' || before?.desired === 'running') continue;
      for (const earlier of stored.tasksOf(service.name)) {
        const ban = earlier.slot === after.slot && earlier.serial < after.serial && banOn(service, after, earlier);
        if (ban) this.bans.set(`${after.id} ${earlier.id}`, ban);
      }
    }
  }

  starting(host: Host, { task, view }: Container): void {
    const { hosts, journal, time } = this.cluster;
    for (const other of hosts) {
      for (const copy of other.engine.running()) {
        if (copy.task.service !== task.service || copy.task.slot !== task.slot) continue;
        const ban = this.bans.get(`${task.id} ${copy.task.id}`);
        const isExcused = ban?.needsAgent && time.elapsedMs < other.soundSinceMs + FENCE_CATCH_UP_MS;
        const broken = isExcused ? undefined : (ban ?? this.bans.get(`${copy.task.id} ${task.id}`));
        if (broken)
          journal.violate(
            broken.invariant,
            `${view.name} starts on ${host.name}, beside ${copy.view.name} on ${other.name}`,
          );
        journal.reach(isExcused ? 'two copies: a dead agent could not fence' : 'two copies, as allowed');
      }
    }
  }
}
