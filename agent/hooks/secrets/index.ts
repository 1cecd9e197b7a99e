import { existsSync } from 'node:fs';
import { mkdir, readdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { json } from 'node:stream/consumers';
import { type FolderIdentity, SEES_FOLDER } from '../../../shared/api/secrets.ts';
import type { Mount } from '../../../shared/model/mount.ts';
import { type FileMount, isSensitive, Tree } from '../../../shared/model/secrets.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import { hasCode, inodeOf, removeIfEmpty, thisSystem } from '../../../shared/util/fs.ts';
import { EngineError } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import { handle, type TaskHook } from '../task-hook.ts';
import { isPrivate, memorySecretsFolder, removeTree, tasksOn } from './secrets-folder.ts';
import { writeTree } from './write.ts';

const FETCH_TIMEOUT_MS = 60_000;

type Parts = Pick<HostContext, 'owner' | 'nodeId' | 'folder' | 'manager'>;

/**
 * The tmpfs folders that may hold secrets. The agent mounts none itself, because an engine in another mount namespace
 * would not see it. A container keeps the path that it was created with, so the folder that depends on the environment
 * comes last.
 */
function memoryFolders(): string[] {
  const { XDG_RUNTIME_DIR } = process.env;
  return ['/run', '/dev/shm', ...(XDG_RUNTIME_DIR ? [XDG_RUNTIME_DIR] : [])];
}

/** Whether the folder that the CLI describes is the same folder on this host. */
async function seesFolder({ system, directory, inode }: FolderIdentity): Promise<boolean> {
  if (system !== (await thisSystem())) return false;
  // The engine can open a folder even if an agent that isn't root can't.
  return inodeOf(directory).then(
    (found) => found === inode,
    (error: unknown) => hasCode(error, 'EACCES'),
  );
}

/** A task's files have numbers for names. A folder with anything else is a user's, and must not be cleaned up. */
async function holdsCopies(folder: string): Promise<boolean> {
  const names = await readdir(folder).catch(() => undefined);
  return names?.every((name) => /^\d+(\.new)?$/.test(name)) ?? false;
}

/**
 * The task hook that fetches a task's secrets and configs from the manager, writes them on the host and bind-mounts
 * them. Each task gets its own copies, so that they have the owner that it asked for and are removed when it ends.
 */
class SecretsHook implements TaskHook {
  readonly handlers = [handle(SEES_FOLDER, seesFolder)];
  private readonly parts: Parts;
  private readonly onDisk: string;
  private readonly inMemory: string[];
  private readonly foldersByTask = new Map<string, Set<string>>();

  constructor(parts: Parts, memory: string[]) {
    this.parts = parts;
    this.onDisk = resolve(parts.folder, 'files');
    this.inMemory = memory.map((folder) => join(folder, `berth-secrets.${parts.owner.clusterId}.${parts.nodeId}`));
  }

  async load(): Promise<this> {
    for (const secretsFolder of [this.onDisk, ...this.inMemory])
      for (const id of await tasksOn(secretsFolder))
        if (await holdsCopies(join(secretsFolder, id))) this.hold(id, secretsFolder);
    return this;
  }

  held(): Iterable<string> {
    return this.foldersByTask.keys();
  }

  async prepare(task: Assignment, signal: AbortSignal): Promise<Assignment> {
    const { files, mounts = [] } = task.container;
    if (!files) return task;
    const selinux = existsSync('/sys/fs/selinux/enforce') ? 'z' : undefined;
    const binds: Mount[] = [];
    for (const [index, file] of files.entries()) {
      const secretsFolder = isSensitive(file) ? await memorySecretsFolder(this.inMemory) : this.onDisk;
      const source = join(secretsFolder, task.id, String(index));
      if (!existsSync(source)) {
        const tree = await this.fetch(`/v1/node/tasks/${task.id}/files/${index}`, file, signal);
        this.hold(task.id, secretsFolder);
        await mkdir(join(secretsFolder, task.id), { recursive: true, mode: 0o700 });
        await writeTree(source, file, tree);
      }
      binds.push({ type: 'bind', source, target: file.target, readOnly: true, selinux });
    }
    return { ...task, container: { ...task.container, mounts: [...mounts, ...binds] } };
  }

  async release(taskId: string): Promise<void> {
    for (const secretsFolder of this.foldersByTask.get(taskId) ?? []) await removeTree(join(secretsFolder, taskId));
    this.foldersByTask.delete(taskId);
  }

  async leave(): Promise<void> {
    for (const taskId of [...this.held()]) await this.release(taskId);
    for (const secretsFolder of [this.onDisk, ...this.inMemory])
      if (await isPrivate(secretsFolder)) await removeIfEmpty(secretsFolder);
  }

  private hold(taskId: string, secretsFolder: string): void {
    this.foldersByTask.set(taskId, (this.foldersByTask.get(taskId) ?? new Set<string>()).add(secretsFolder));
  }

  private async fetch(path: string, { kind, name }: FileMount, signal: AbortSignal): Promise<Tree> {
    try {
      const deadline = AbortSignal.any([signal, AbortSignal.timeout(FETCH_TIMEOUT_MS)]);
      return Tree.parse(await json(await this.parts.manager().open('GET', path, undefined, deadline)));
    } catch (error) {
      if (error instanceof InputError) throw new EngineError('refused', error.message);
      // The parser's error isn't passed on, because it would quote the secret.
      const cause = error instanceof SyntaxError ? 'its answer was damaged' : messageOf(error);
      throw new Error(`waiting for a manager to send the ${kind} ${name}: ${cause}`);
    }
  }
}

export function openFiles(parts: Parts, memory: string[] = memoryFolders()): Promise<TaskHook> {
  return new SecretsHook(parts, memory).load();
}
