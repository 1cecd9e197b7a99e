import type { Call } from '../../../shared/protocol/call.ts';
import type { Gpu } from '../../../shared/protocol/usage.ts';
import {
  MAX_GPUS,
  type NodeUsage,
  READ_TASK_USAGE,
  READ_USAGE,
  type TaskStats,
  type TaskUsage,
  type Usage,
} from '../../../shared/protocol/usage.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { byName } from '../../../shared/util/text.ts';
import { pause } from '../../../shared/util/wait.ts';
import { holdsRoom } from '../../core/state/queries.ts';
import type { Node } from '../../core/state/records.ts';
import { slotLabel } from '../../core/views/slots.ts';
import type { TaskQuery } from '../../core/views/tasks.ts';
import { findTasks } from '../../core/views/tasks.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { WorkerContext } from '../run.ts';

/** However many clients read, a node is asked no more often than this. */
const FRESH_MS = 3000;
/** A client waits this long for a slow node, and then gets that node's last answer if it is newer than `RECENT_MS`. */
const WAIT_MS = 4000;
const RECENT_MS = 30_000;
/** Longer than an agent waits for nvidia-smi. */
const CALL_TIMEOUT_MS = 30_000;

type Parts = Pick<WorkerContext, 'loop' | 'dispatcher' | 'clock'>;

interface Reading<Result> {
  askedAtMs: number;
  asking?: Promise<void> | undefined;
  last?: { atMs: number; result: Result };
  error?: string;
}

/** Puts one question to nodes on behalf of any number of clients. */
class NodePoller<Params, Result> {
  private readonly parts: Parts;
  private readonly call: Call<Params, Result>;
  private readonly readings = new Map<string, Reading<Result>>();

  constructor(parts: Parts, call: Call<Params, Result>) {
    this.parts = parts;
    this.call = call;
  }

  /** Each node's answer by its id, or why it has none. */
  async read(nodes: Node[], paramsFor: (node: Node) => Params): Promise<Map<string, Result | Error>> {
    const { clock } = this.parts;
    for (const [id, { askedAtMs }] of this.readings)
      if (clock.monotonicMs() - askedAtMs > RECENT_MS) this.readings.delete(id);
    const readings = nodes.map((node) => ({ node, reading: this.refresh(node, paramsFor) }));
    await pause(clock, WAIT_MS, undefined, Promise.all(readings.map(({ reading }) => reading.asking)));
    return new Map(
      readings.map(({ node, reading: { last, error = `${node.name} is slow to answer` } }) => [
        node.id,
        last && clock.monotonicMs() - last.atMs < RECENT_MS ? last.result : new Error(error),
      ]),
    );
  }

  private refresh(node: Node, paramsFor: (node: Node) => Params): Reading<Result> {
    const { clock } = this.parts;
    const reading = this.readings.get(node.id) ?? { askedAtMs: Number.NEGATIVE_INFINITY };
    this.readings.set(node.id, reading);
    if (reading.asking || clock.monotonicMs() - reading.askedAtMs < FRESH_MS) return reading;
    const request = { call: this.call, params: paramsFor(node), signal: AbortSignal.timeout(CALL_TIMEOUT_MS) };
    reading.askedAtMs = clock.monotonicMs();
    reading.asking = callNode(this.parts, node, request)
      .then(
        (result) => Object.assign(reading, { last: { atMs: clock.monotonicMs(), result } }),
        (error: unknown) => Object.assign(reading, { error: messageOf(error) }),
      )
      .then(() => {
        reading.asking = undefined;
      });
    return reading;
  }
}

function gpusOf({ fingerprint: { devices = [] } }: Node): { gpus: Gpu[] } {
  const gpus = devices.filter(({ type, healthy }) => type === 'gpu' && healthy).slice(0, MAX_GPUS);
  return { gpus: gpus.map(({ id, vendor }) => ({ id, vendor })) };
}

const NOT_MEASURED: Omit<TaskUsage, 'task'> = {
  ...{ cpus: null, cpuSeconds: null, memoryBytes: null, memoryLimitBytes: null, processes: null },
  ...{ networkReceivedBytes: null, networkSentBytes: null, diskReadBytes: null, diskWrittenBytes: null },
};

/** Asks the nodes what their hosts and tasks use. Nothing is asked unless a client wants to know. */
export class UsageReader {
  private readonly loop: Parts['loop'];
  private readonly hosts: NodePoller<{ gpus: Gpu[] }, Usage>;
  private readonly tasks: NodePoller<Record<string, never>, TaskUsage[]>;

  constructor(parts: Parts) {
    this.loop = parts.loop;
    this.hosts = new NodePoller(parts, READ_USAGE);
    this.tasks = new NodePoller(parts, READ_TASK_USAGE);
  }

  async read(): Promise<NodeUsage[]> {
    const nodes = await this.loop.read((state) =>
      [...state.nodes.values()].filter(({ id }) => state.presenceOf(id) === 'heard'),
    );
    const answers = await this.hosts.read(nodes, gpusOf);
    return nodes.sort(byName).flatMap(({ id, name }) => {
      const usage = answers.get(id);
      return usage && !(usage instanceof Error) ? { node: name, ...usage } : [];
    });
  }

  /** A row for each task that has a container. */
  async readTasks(query: TaskQuery): Promise<TaskStats[]> {
    const rows = await this.loop.read((state) =>
      findTasks(state, { ...query, all: true }).flatMap((task) => {
        const node = holdsRoom(task) && task.status.containerId && state.nodes.get(task.nodeId);
        return node ? { task, node, slot: slotLabel(state, task), isSilent: state.isSilent(node.id) } : [];
      }),
    );
    const nodes = new Set(rows.flatMap(({ node, isSilent }) => (isSilent ? [] : node)));
    const answers = await this.tasks.read([...nodes], () => ({}));
    const byTask = new Map<string, TaskUsage>();
    for (const [nodeId, answer] of answers)
      for (const usage of answer instanceof Error ? [] : answer) byTask.set(`${nodeId} ${usage.task}`, usage);
    return rows.map(({ task: { id, spec }, node, slot, isSilent }) => {
      const [usage, answer] = [byTask.get(`${node.id} ${id}`), answers.get(node.id)];
      const cause = answer instanceof Error ? answer.message : 'its container is not running, or has only just started';
      const reason = usage ? null : isSilent ? `${node.name} is not answering` : cause;
      return {
        task: id,
        stack: spec.stack,
        service: spec.service,
        slot,
        node: node.name,
        ...(usage ?? NOT_MEASURED),
        reason,
      };
    });
  }
}
