import type { Fingerprint } from '../../shared/model/node.ts';
import type { Assignment, TaskReport } from '../../shared/model/task.ts';
import type { NetworkMessage } from '../../shared/protocol/network.ts';
import type { ContainerView, RunningCommand } from '../docker/engine.ts';
import { imageOf } from '../docker/image.ts';
import type { ImageProvider, TaskHook } from './task-hook.ts';

/** Used when no hook provides images, as in the simulator. */
const FROM_REGISTRY: ImageProvider = {
  has: (task, engine) => engine.hasImage(imageOf(task), task.container.platform),
  fetch: (task, engine, signal) => engine.pull(imageOf(task), signal, task.container.platform),
};

/** Runs all the task hooks as one. They prepare in the order added, and release and leave in reverse. */
export class TaskHooks {
  private readonly all: TaskHook[] = [];

  add(...taskHooks: TaskHook[]): void {
    this.all.push(...taskHooks);
  }

  get images(): ImageProvider {
    return this.all.find(({ images }) => images)?.images ?? FROM_REGISTRY;
  }

  get excusedUntilMs(): ReadonlyMap<string, number> | undefined {
    return this.all.find(({ excusedUntilMs }) => excusedUntilMs)?.excusedUntilMs;
  }

  async prepare(task: Assignment, signal: AbortSignal, container?: ContainerView): Promise<Assignment> {
    let prepared = task;
    for (const hook of this.all) if (hook.prepare) prepared = await hook.prepare(prepared, signal, container);
    if (container) for (const hook of this.all) await hook.beforeStart?.(task, container);
    return prepared;
  }

  afterStart(task: Assignment): void {
    for (const hook of this.all) hook.afterStart?.(task);
  }

  amend(report: TaskReport, task: Assignment, container: ContainerView | undefined): TaskReport | undefined {
    let amended: TaskReport | undefined = report;
    for (const hook of this.all) if (amended && hook.amend) amended = hook.amend(amended, task, container);
    return amended;
  }

  imageDeleted(): void {
    for (const hook of this.all) hook.imageDeleted?.();
  }

  foreignChanged(): void {
    for (const hook of this.all) hook.foreignChanged?.();
  }

  held(): Set<string> {
    return new Set(this.all.flatMap((hook) => [...(hook.held?.() ?? [])]));
  }

  async release(taskId: string): Promise<void> {
    for (const hook of this.all.toReversed())
      if ([...(hook.held?.() ?? [])].includes(taskId)) await hook.release?.(taskId);
  }

  async beforeRemove(container: ContainerView): Promise<void> {
    for (const hook of this.all) await hook.beforeRemove?.(container);
  }

  engineFound(): void {
    for (const hook of this.all) hook.engineFound?.();
  }

  assigned(tasks: Assignment[]): void {
    for (const hook of this.all) hook.assigned?.(tasks);
  }

  async followNetwork(message: NetworkMessage): Promise<void> {
    await Promise.all(this.all.map((hook) => hook.followNetwork?.(message)));
  }

  fingerprint(localAddress: string): Fingerprint {
    return Object.assign({}, ...this.all.map((hook) => hook.fingerprint?.(localAddress)));
  }

  async answer(name: string, params: unknown, signal: AbortSignal): Promise<unknown> {
    const handler = this.all.flatMap(({ handlers = [] }) => handlers).find((each) => each.name === name);
    if (!handler) throw new Error(`its agent doesn't know the call ${name}`);
    return handler.answer(params, signal);
  }

  async attachClient(taskId: string, signal: AbortSignal): Promise<RunningCommand> {
    const running = this.all.find(({ attachClient }) => attachClient)?.attachClient?.(taskId, signal);
    if (!running) throw new Error("its agent can't run one-off containers");
    return running;
  }

  async leave(): Promise<void> {
    for (const hook of this.all.toReversed()) await hook.leave?.();
  }

  async refused(): Promise<void> {
    for (const hook of this.all) await hook.refused?.();
  }

  async stop(): Promise<void> {
    await Promise.all(this.all.map((hook) => hook.stop?.()));
  }
}
