import { existsSync } from 'node:fs';
import { mkdir, readdir } from 'node:fs/promises';
import { join, resolve } from 'node:path';
import { json } from 'node:stream/consumers';
import { type FolderIdentity, SEES_FOLDER } from '../../../shared/api/secrets.ts';
import { type FileMount, isSensitive, Tree } from '../../../shared/model/files.ts';
import type { Mount } from '../../../shared/model/mount.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { InputError, messageOf } from '../../../shared/util/errors.ts';
import { inodeOf, thisSystem } from '../../../shared/util/file-identity.ts';
import { hasCode, removeIfEmpty } from '../../../shared/util/fs.ts';
import { EngineError } from '../../docker/engine.ts';
import type { HostContext } from '../context.ts';
import { handle, type TaskHook } from '../task-hook.ts';
import { isPrivate, memorySecretsFolder, removeTree, tasksOn } from './secrets-folder.ts';
import { writeTree } from './write.ts';

const FETCH_TIMEOUT_MS = 60_000;

type Parts = Pick<HostContext, 'owner' | 'nodeId' | 'folder' | 'manager'>;

/**
 * None is the agent's own mount, which an engine in another mount namespace would not see. A container keeps the path
 * that it was made with, so the one that depends on the environment comes last.
 */
function memoryFolders(): string[] {
  const { XDG_RUNTIME_DIR } = process.env;
  return ['/run', '/dev/shm', ...(XDG_RUNTIME_DIR ? [XDG_RUNTIME_DIR] : [])];
}

async function seesFolder({ system, directory, inode }: FolderIdentity): Promise<boolean> {
  if (system !== (await thisSystem())) return false;
  // A folder that is closed to an agent which isn't root is still open to its engine.
  return inodeOf(directory).then(
    (found) => found === inode,
    (error: unknown) => hasCode(error, 'EACCES'),
  );
}

/** A task's copies are numbered. Anything else is a user's, and must not be removed as a stopped task's. */
async function holdsCopies(folder: string): Promise<boolean> {
  const names = await readdir(folder).catch(() => undefined);
  return names?.every((name) => /^\d+(\.new)?$/.test(name)) ?? false;
}

/** Each task has copies of its own, so that none outlasts it and each has the owner that it asked for. */
class TaskCopies implements TaskHook {
  readonly handlers = [handle(SEES_FOLDER, seesFolder)];
  private readonly parts: Parts;
  private readonly onDisk: string;
  private readonly inMemory: string[];
  private readonly shelvesByTask = new Map<string, Set<string>>();

  constructor(parts: Parts, memory: string[]) {
    this.parts = parts;
    this.onDisk = resolve(parts.folder, 'files');
    this.inMemory = memory.map((folder) => join(folder, `berth-secrets.${parts.owner.clusterId}.${parts.nodeId}`));
  }

  async load(): Promise<this> {
    for (const shelf of [this.onDisk, ...this.inMemory])
      for (const id of await tasksOn(shelf)) if (await holdsCopies(join(shelf, id))) this.hold(id, shelf);
    return this;
  }

  held(): Iterable<string> {
    return this.shelvesByTask.keys();
  }

  async prepare(task: Assignment, signal: AbortSignal): Promise<Assignment> {
    const { files, mounts = [] } = task.container;
    if (!files) return task;
    const selinux = existsSync('/sys/fs/selinux/enforce') ? 'z' : undefined;
    const binds: Mount[] = [];
    for (const [index, file] of files.entries()) {
      const shelf = isSensitive(file) ? await memorySecretsFolder(this.inMemory) : this.onDisk;
      const source = join(shelf, task.id, String(index));
      if (!existsSync(source)) {
        const tree = await this.fetch(`/v1/node/tasks/${task.id}/files/${index}`, file, signal);
        this.hold(task.id, shelf);
        await mkdir(join(shelf, task.id), { recursive: true, mode: 0o700 });
        await writeTree(source, file, tree);
      }
      binds.push({ type: 'bind', source, target: file.target, readOnly: true, selinux });
    }
    return { ...task, container: { ...task.container, mounts: [...mounts, ...binds] } };
  }

  async release(taskId: string): Promise<void> {
    for (const shelf of this.shelvesByTask.get(taskId) ?? []) await removeTree(join(shelf, taskId));
    this.shelvesByTask.delete(taskId);
  }

  async leave(): Promise<void> {
    for (const taskId of [...this.held()]) await this.release(taskId);
    for (const shelf of [this.onDisk, ...this.inMemory]) if (await isPrivate(shelf)) await removeIfEmpty(shelf);
  }

  private hold(taskId: string, shelf: string): void {
    this.shelvesByTask.set(taskId, (this.shelvesByTask.get(taskId) ?? new Set<string>()).add(shelf));
  }

  private async fetch(path: string, { kind, name }: FileMount, signal: AbortSignal): Promise<Tree> {
    try {
      const deadline = AbortSignal.any([signal, AbortSignal.timeout(FETCH_TIMEOUT_MS)]);
      return Tree.parse(await json(await this.parts.manager().open('GET', path, undefined, deadline)));
    } catch (error) {
      if (error instanceof InputError) throw new EngineError('refused', error.message);
      // The parser's message would quote what it was reading.
      const cause = error instanceof SyntaxError ? 'its answer was damaged' : messageOf(error);
      throw new Error(`waiting for a manager to send the ${kind} ${name}: ${cause}`);
    }
  }
}

export function openFiles(parts: Parts, memory: string[] = memoryFolders()): Promise<TaskHook> {
  return new TaskCopies(parts, memory).load();
}
