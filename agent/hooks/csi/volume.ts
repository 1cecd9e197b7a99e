import { mkdir } from 'node:fs/promises';
import { join } from 'node:path';
import { EngineError } from '../../docker/engine.ts';
import { isMounted, removeFolder } from '../../util/mount-points.ts';
import type { PersistentMap } from '../../util/persistent-map.ts';
import { hasTargetPerTask, keyOf, modeOf, type Progress, type VolumeRecord } from './record.ts';
import { CsiError, call, type Endpoint } from './rpc.ts';

/** One of the steps attach, stage and publish: its saved progress, and the way to save new progress. */
interface Step {
  progress: Progress;
  mark(progress: Progress): Promise<void>;
}

/**
 * Mounts or unmounts one volume for one task, making the CSI calls in the order that the specification requires.
 * Progress is saved around each call, so that a restarted agent can finish or undo it.
 */
export class Volume {
  private record: VolumeRecord;
  private readonly records: PersistentMap<VolumeRecord>;
  private readonly endpoint: Endpoint;

  constructor(record: VolumeRecord, records: PersistentMap<VolumeRecord>, endpoint: Endpoint) {
    this.record = record;
    this.records = records;
    const hidden = (record.definition.mountFlags ?? []).flatMap(
      (flag) => /(?:pass|secret|key|token)\w*=(.+)/i.exec(flag)?.[1] ?? [],
    );
    this.endpoint = { ...endpoint, hidden };
  }

  /**
   * Returns the host path at which the volume is mounted for the task. The plugin is asked again for a mount that is in
   * place, since that is when it mends a dead one. If it fails then, the mount is used as it is.
   */
  async mount(taskId: string, writes: boolean): Promise<string> {
    const { users, folder } = this.record;
    const target = hasTargetPerTask(this.record) ? `task-${taskId}` : 'shared';
    if (!users[taskId]) await this.save({ users: { ...users, [taskId]: { target, writes } } });
    await this.publish(target, writes).catch(async (error: unknown) => {
      if (!(error instanceof CsiError && (await this.isInPlace(target)))) throw error;
    });
    return join(folder, target);
  }

  private async publish(target: string, writes: boolean): Promise<void> {
    const { definition, traits, folder } = this.record;
    const path = join(folder, target);
    const { volumeId, context, fsType, mountFlags, accessMode } = definition;
    const volumeCapability = {
      mount: { fsType, mountFlags },
      accessMode: { mode: modeOf(this.record).toUpperCase().replaceAll('-', '_') },
    };
    const common = { volumeId, volumeContext: context, volumeCapability, secrets: this.endpoint.config.secrets };
    const isReaderOnly = accessMode.endsWith('reader-only');
    const stagingTargetPath = traits.stages ? join(folder, 'staging') : undefined;
    // mkdir looks at a folder that exists, and so fails or hangs on a dead mount.
    if (!(stagingTargetPath && (await isMounted(stagingTargetPath))))
      await mkdir(stagingTargetPath ?? folder, { recursive: true, mode: 0o750 });
    // Only an existing mount proves that the volume is still attached: `done` stays in the record after a reboot.
    const inPlace = await Promise.all(Object.keys(this.record.published).map((other) => this.isInPlace(other)));
    if (traits.attaches && !inPlace.includes(true)) {
      await this.runStep(this.step('attached'), async () => {
        const request = { ...common, nodeId: traits.nodeId, readonly: isReaderOnly && traits.attachesReadOnly };
        const { publishContext } = await call(this.endpoint, 'ControllerPublishVolume', request);
        this.record = { ...this.record, publishContext };
      });
    }
    const onNode = { ...common, stagingTargetPath, publishContext: this.record.publishContext };
    if (traits.stages)
      await this.runStep(this.step('staged'), () => call(this.endpoint, 'NodeStageVolume', onNode)).catch(
        (error: unknown) => {
          if (!(error instanceof CsiError && inPlace.includes(true))) throw error;
        },
      );
    const readonly = hasTargetPerTask(this.record) ? !writes : isReaderOnly;
    await this.runStep(this.publishing(target), () =>
      call(this.endpoint, 'NodePublishVolume', { ...onNode, targetPath: path, readonly }),
    );
    // If nothing is mounted, the task would write to an empty folder on the host, and its data would be lost.
    if (await isMounted(path)) return;
    throw new EngineError(
      'refused',
      `the CSI plugin ${definition.plugin} has published ${volumeId}, but nothing is mounted at ${path}; a plugin in a container needs that folder's parent as an rshared bind`,
    );
  }

  /** The task stays in `users` until the last step, so that an agent that is killed midway resumes the unmount. */
  async unmount(taskId: string): Promise<void> {
    const { definition, traits, folder } = this.record;
    const { volumeId } = definition;
    const { [taskId]: user, ...others } = this.record.users;
    if (user && !Object.values(others).some(({ target }) => target === user.target))
      await this.undoMount(this.publishing(user.target), 'NodeUnpublishVolume', join(folder, user.target));
    if (Object.keys(others).length > 0) return this.save({ users: others });

    await this.undoMount(this.step('staged'), 'NodeUnstageVolume', join(folder, 'staging'));
    if (this.record.attached) {
      const request = { volumeId, nodeId: traits.nodeId, secrets: this.endpoint.config.secrets };
      // After NOT_FOUND the volume may still be attached, so that counts as success only if the attach never succeeded.
      await call(this.endpoint, 'ControllerUnpublishVolume', request).catch((error: unknown) => {
        if (!isNotFound(error) || this.record.attached === 'done') throw error;
      });
    }
    await removeFolder(folder);
    await this.records.save(keyOf(definition), undefined);
  }

  private async isInPlace(target: string): Promise<boolean> {
    return this.record.published[target] === 'done' && isMounted(join(this.record.folder, target));
  }

  private async runStep({ progress, mark }: Step, act: () => Promise<unknown>): Promise<void> {
    if (!progress) await mark('unsure');
    try {
      await act();
    } catch (error) {
      // A refused call did nothing. Undoing it with the same wrong id or secret would be refused too, and the task
      // would never end.
      if (!progress && error instanceof CsiError && error.kind === 'refused' && error.code !== 'ALREADY_EXISTS')
        await mark(undefined);
      throw error;
    }
    if (progress !== 'done') await mark('done');
  }

  private async undoMount(
    { progress, mark }: Step,
    method: 'NodeUnpublishVolume' | 'NodeUnstageVolume',
    path: string,
  ): Promise<void> {
    if (progress) {
      const { plugin, volumeId } = this.record.definition;
      if (progress === 'done') await mark('unsure');
      const request = method === 'NodeUnstageVolume' ? { stagingTargetPath: path } : { targetPath: path };
      await call(this.endpoint, method, { volumeId, ...request }).catch(async (error: unknown) => {
        if (!isNotFound(error) || (await isMounted(path))) throw error;
      });
      if (await isMounted(path)) throw new Error(`the CSI plugin ${plugin} has left ${volumeId} mounted at ${path}`);
      await mark(undefined);
    }
    await removeFolder(path);
  }

  private step(name: 'attached' | 'staged'): Step {
    return { progress: this.record[name], mark: (progress) => this.save({ [name]: progress }) };
  }

  private publishing(target: string): Step {
    const { [target]: progress, ...others } = this.record.published;
    return { progress, mark: (next) => this.save({ published: next ? { ...others, [target]: next } : others }) };
  }

  private async save(change: Partial<VolumeRecord>): Promise<void> {
    this.endpoint.signal.throwIfAborted();
    this.record = { ...this.record, ...change };
    await this.records.save(keyOf(this.record.definition), this.record);
  }
}

function isNotFound(error: unknown): boolean {
  return error instanceof CsiError && error.code === 'NOT_FOUND';
}
