import type { TaskReport } from '../../../shared/model/task.ts';
import type { ContainerView } from '../../docker/engine.ts';

/** Tells a container that is still coming up, and may be given connections, from one that was up and is to be restarted. */
export class FirstHealth {
  /** By task: the start of its container after which it has been up. */
  private readonly upStarts = new Map<string, string | undefined>();

  amend(report: TaskReport, container: ContainerView | undefined): TaskReport {
    if (container?.status !== 'running') return report;
    if (report.up) this.upStarts.set(report.id, container.startedAt);
    const hasBeenUp = this.upStarts.has(report.id) && this.upStarts.get(report.id) === container.startedAt;
    return hasBeenUp ? report : { ...report, awaitsHealth: true };
  }

  forget(taskId: string): void {
    this.upStarts.delete(taskId);
  }
}
