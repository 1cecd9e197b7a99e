import { z } from 'zod';
import { withoutOutput } from '../../shared/model/reasons.ts';
import { Assignment } from '../../shared/model/task.ts';
import { type Content, type FileParts, KeptFile } from '../util/kept-file.ts';
import type { DesiredSet, OnDisk } from './observed-state.ts';
import { decodeRecords, encodeRecords, type TaskRecord } from './task-record.ts';

export const TASKS_FILE = 'tasks.json';
export const ASSIGNMENTS_FILE = 'assignments.json';

const SavedAssignments = z.object({ tasks: z.array(Assignment) });

function recordsContent(records: Map<string, TaskRecord>): Content {
  return { text: encodeRecords(records), taskIds: [...records].flatMap(([id, { fenced }]) => (fenced ? [id] : [])) };
}

function assignmentsContent(tasks: Assignment[]): Content {
  return { text: JSON.stringify({ tasks }), taskIds: tasks.map(({ id }) => id) };
}

/** Ignores a failure, because a read-only disk must not prevent the agent from starting. */
function discard(state: FileParts['state'], name: string): Promise<void> {
  return state.remove(name).catch(() => undefined);
}

/** Removes command output from saved reasons. A 0.6.0 agent may have saved some, which would be logged again. */
function withoutOutputs(records: Map<string, TaskRecord>): Map<string, TaskRecord> {
  const cleaned = new Map(records);
  for (const [id, { outcome, ...rest }] of records)
    if (outcome?.reason) cleaned.set(id, { ...rest, outcome: { ...outcome, reason: withoutOutput(outcome.reason) } });
  return cleaned;
}

async function load<Value>(
  { state, log }: FileParts,
  name: string,
  decode: (text: string) => Value,
  loss: string,
): Promise<Value | undefined> {
  // An interrupted write leaves this file behind, and it holds the settings of tasks that may be long gone.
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

/**
 * The reconciler's two files: tasks.json holds the task records, and assignments.json holds the tasks to bring back
 * when no manager answers.
 */
export class TaskFiles {
  readonly loadedRecords: Map<string, TaskRecord>;
  /** Sorted by id, so that the same set in another order doesn't cause a write. */
  restorable: Assignment[];
  private readonly recordsFile: KeptFile;
  private readonly assignmentsFile: KeptFile;

  private constructor(parts: FileParts, records: Map<string, TaskRecord>, restorable: Assignment[]) {
    this.loadedRecords = withoutOutputs(records);
    this.restorable = restorable;
    this.recordsFile = new KeptFile(parts, { name: TASKS_FILE }, recordsContent(records));
    const rules = { name: ASSIGNMENTS_FILE, whenRemoved: assignmentsContent([]) };
    this.assignmentsFile = new KeptFile(parts, rules, assignmentsContent(restorable));
  }

  static async open(parts: FileParts): Promise<TaskFiles> {
    const decode = (text: string): Assignment[] => SavedAssignments.parse(JSON.parse(text)).tasks;
    const records = await load(parts, TASKS_FILE, decodeRecords, 'restart counts begin again at 0');
    const restorable = await load(parts, ASSIGNMENTS_FILE, decode, 'no task comes back until a manager answers');
    return new TaskFiles(parts, records ?? new Map(), restorable ?? []);
  }

  listen(onSaved: () => void): void {
    this.recordsFile.onSaved = onSaved;
    this.assignmentsFile.onSaved = onSaved;
  }

  onDisk(): OnDisk {
    return { fenced: this.recordsFile.surely, restorable: this.assignmentsFile.maybe };
  }

  save(desired: DesiredSet | undefined, records: Map<string, TaskRecord>): void {
    this.recordsFile.save(recordsContent(records));
    if (!desired) return;
    const tasks = [...desired.tasks.values(), ...this.restorable.filter(({ id }) => desired.keep.has(id))]
      .filter((task) => task.irreplaceable && task.desired === 'running' && !records.get(task.id)?.outcome)
      .sort((a, b) => (a.id < b.id ? -1 : 1));
    const before = this.restorable;
    if (tasks.length === before.length && tasks.every((task, index) => task === before[index])) return;
    this.restorable = tasks;
    this.assignmentsFile.save(assignmentsContent(tasks));
  }

  async close(): Promise<void> {
    await Promise.all([this.recordsFile.close(), this.assignmentsFile.close()]);
  }
}
