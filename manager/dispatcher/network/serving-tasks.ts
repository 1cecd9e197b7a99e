import { MultiMap } from '../../core/state/table.ts';

/**
 * The health of a wanted task whose container runs. `awaited` means that it has not been healthy since it started, or
 * that it has no health check and doesn't listen yet.
 */
export interface TaskHealth {
  service: string;
  health: 'healthy' | 'awaited';
}

/**
 * Tracks which tasks get a service's connections: the healthy ones, or while there are none, all that run. Without that
 * fallback, two services whose health checks call each other would never become healthy.
 */
export class ServingTasks {
  private readonly tasks = new Map<string, TaskHealth>();
  private readonly byService = { healthy: new MultiMap<true>(), awaited: new MultiMap<true>() };

  has(taskId: string): boolean {
    const task = this.tasks.get(taskId);
    return task !== undefined && (task.health === 'healthy' || !this.hasHealthy(task.service));
  }

  /** Sets the health of some tasks. Returns the other tasks for which `has` may have changed as a result. */
  update(changes: [taskId: string, health: TaskHealth | undefined][]): string[] {
    const hadHealthy = new Map<string, boolean>();
    for (const [taskId, after] of changes) {
      const before = this.tasks.get(taskId);
      const service = (before ?? after)?.service;
      if (service !== undefined && !hadHealthy.has(service)) hadHealthy.set(service, this.hasHealthy(service));
      if (before) this.byService[before.health].move(taskId, undefined, service, undefined);
      if (after) this.byService[after.health].move(taskId, true, undefined, service);
      if (after) this.tasks.set(taskId, after);
      else this.tasks.delete(taskId);
    }
    return [...hadHealthy].flatMap(([service, had]) =>
      had === this.hasHealthy(service) ? [] : [...this.byService.awaited.of(service).keys()],
    );
  }

  private hasHealthy(service: string): boolean {
    return this.byService.healthy.of(service).size > 0;
  }
}
