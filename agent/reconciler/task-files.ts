import { z } from 'zod';
import { withoutOutput } from '../../shared/model/reasons.ts';
import { Assignment } from '../../shared/model/task.ts';
import { type Content, type FileParts, KeptFile } from '../util/kept-file.ts';
import { decodeMemory, encodeMemory, type TaskMemory } from './memory.ts';
import type { DesiredSet, OnDisk } from './observed-state.ts';

export const TASKS_FILE = 'tasks.json';
export const ASSIGNMENTS_FILE = 'assignments.json';

const SavedAssignments = z.object({ tasks: z.array(Assignment) });

function memoryContent(memory: Map<string, TaskMemory>): Content {
  return { text: encodeMemory(memory), taskIds: [...memory].flatMap(([id, { fenced }]) => (fenced ? [id] : [])) };
}

function assignmentsContent(tasks: Assignment[]): Content {
  return { text: JSON.stringify({ tasks }), taskIds: tasks.map(({ id }) => id) };
}

/** A disk that is read-only must not keep the agent from starting. */
function discard(state: FileParts['state'], name: string): Promise<void> {
  return state.remove(name).catch(() => undefined);
}

/** An earlier agent may have saved a reason that quotes a command, and it would be logged again. */
function withoutOutputs(memory: Map<string, TaskMemory>): Map<string, TaskMemory> {
  const cleaned = new Map(memory);
  for (const [id, { outcome, ...rest }] of memory)
    if (outcome?.reason) cleaned.set(id, { ...rest, outcome: { ...outcome, reason: withoutOutput(outcome.reason) } });
  return cleaned;
}

async function load<Value>(
  { state, log }: FileParts,
  name: string,
  decode: (text: string) => Value,
  loss: string,
): Promise<Value | undefined> {
  // A write that was cut short leaves this, with the values of tasks that may be long gone.
  await discard(state, `${name}.new`);
  const text = await state.read(name);
  try {
    return text === undefined ? undefined : decode(text);
  } catch {
    log.warn({ file: state.pathOf(name) }, `the file is damaged, so ${loss}`);
    await discard(state, name);
    return undefined;
  }
}

/** What the agent keeps of its tasks on disk: their lasting memory, and those to bring back without a manager. */
export class TaskFiles {
  readonly loadedMemory: Map<string, TaskMemory>;
  /** By id, so that a set which comes in another order is no change. */
  restorable: Assignment[];
  private readonly memoryFile: KeptFile;
  private readonly assignmentsFile: KeptFile;

  private constructor(parts: FileParts, memory: Map<string, TaskMemory>, restorable: Assignment[]) {
    this.loadedMemory = withoutOutputs(memory);
    this.restorable = restorable;
    this.memoryFile = new KeptFile(parts, { name: TASKS_FILE }, memoryContent(memory));
    const rules = { name: ASSIGNMENTS_FILE, whenRemoved: assignmentsContent([]) };
    this.assignmentsFile = new KeptFile(parts, rules, assignmentsContent(restorable));
  }

  static async open(parts: FileParts): Promise<TaskFiles> {
    const decode = (text: string): Assignment[] => SavedAssignments.parse(JSON.parse(text)).tasks;
    const memory = await load(parts, TASKS_FILE, decodeMemory, 'restart counts begin again at 0');
    const restorable = await load(parts, ASSIGNMENTS_FILE, decode, 'no task comes back until a manager answers');
    return new TaskFiles(parts, memory ?? new Map(), restorable ?? []);
  }

  listen(onSaved: () => void): void {
    this.memoryFile.onSaved = onSaved;
    this.assignmentsFile.onSaved = onSaved;
  }

  onDisk(): OnDisk {
    return { fenced: this.memoryFile.surely, restorable: this.assignmentsFile.maybe };
  }

  save(desired: DesiredSet | undefined, memory: Map<string, TaskMemory>): void {
    this.memoryFile.save(memoryContent(memory));
    if (!desired) return;
    const tasks = [...desired.tasks.values(), ...this.restorable.filter(({ id }) => desired.keep.has(id))]
      .filter((task) => task.irreplaceable && task.desired === 'running' && !memory.get(task.id)?.outcome)
      .sort((a, b) => (a.id < b.id ? -1 : 1));
    const before = this.restorable;
    if (tasks.length === before.length && tasks.every((task, index) => task === before[index])) return;
    this.restorable = tasks;
    this.assignmentsFile.save(assignmentsContent(tasks));
  }

  async close(): Promise<void> {
    await Promise.all([this.memoryFile.close(), this.assignmentsFile.close()]);
  }
}
