import { z } from 'zod';
import { NodeFacts } from '../model/node.ts';
import { Assignment, TaskReport } from '../model/task.ts';
import { Id, NodeLabels, NodeName } from '../model/values.ts';
import { parseToFirstFault } from '../util/errors.ts';
import { Copy, Data, ExecCommand, Input, InputAck, InputEnd, Resize } from './exec.ts';
import { NetworkApplied, NetworkMessage } from './network.ts';

// The messages between a manager and an agent. The protocol only grows: both sides skip a message type or a field that
// they don't know. So a new field is optional, and a new value of an enum is sent only to a peer whose version knows
// it.

export const JOIN_PATH = '/v1/join';
export const AGENT_PATH = '/v1/agent';

export const MAX_AGENT_MESSAGE_BYTES = 4 * 1024 * 1024;
export const MAX_MANAGER_MESSAGE_BYTES = 128 * 1024 * 1024;

/** How many unacknowledged messages a stream may have in each direction. */
export const STREAM_WINDOW = 4;
/** The most text that one `output` message may hold. */
export const MAX_OUTPUT_BYTES = 64 * 1024;

/**
 * POSTed with an agent token. The agent makes its own secret and saves it first, so that a join whose answer was lost
 * can be repeated and finds the same node.
 */
export const JoinRequest = z.object({ name: NodeName, labels: NodeLabels, secret: z.string().min(32).max(128) });
export const JoinAnswer = z.object({ clusterId: Id, nodeId: Id, name: NodeName });

export const LogLine = z.object({
  /** RFC 3339, as the engine stamped it. */
  time: z.string().max(64),
  source: z.enum(['stdout', 'stderr']),
  text: z.string(),
});

const Epoch = z.int().nonnegative();
const StreamId = z.int();

/**
 * How far the manager's store has got: the term's id and the latest event. An agent only saves it and sends it back.
 */
export const StorePosition = z.object({ term: Id, sequence: z.int(), time: z.string().max(64) });

export const AgentMessage = z.discriminatedUnion('type', [
  /** The first message on a connection. */
  z.object({
    type: z.literal('hello'),
    /** Random for each run of the agent. It tells an agent that reconnects from its clone. */
    instance: Id,
    version: z.string().max(64),
    clusterId: Id,
    /** The highest epoch that the agent has been given. */
    epoch: Epoch,
    /** The last position that the agent was sent. It tells a manager whose store was rolled back that it is behind. */
    position: StorePosition.optional(),
    facts: NodeFacts,
    /** The agent's tasks. A manager that was restored from a backup may not know them all. */
    taskIds: z.array(Id),
    containerNames: z.array(z.string().max(512)).optional(),
    /** The tasks whose containers have run, and don't now. Agents before 0.16.0 don't say. */
    exitedTaskIds: z.array(Id).optional(),
    /** The `digest` of the last `network` message, if that has been applied. */
    networkDigest: z.string().max(64).optional(),
  }),
  z.object({ type: z.literal('heartbeat') }),
  /** Sent when the node's facts have changed. */
  z.object({ type: z.literal('facts'), facts: NodeFacts }),
  /** Reports every task after a full set of assignments, and after that only the tasks that changed. */
  z.object({ type: z.literal('reports'), reports: z.array(TaskReport) }),
  /** The agent is being stopped and its containers run on. The manager waits a minute for it. */
  z.object({ type: z.literal('goodbye') }),
  z.object({ type: z.literal('output'), stream: StreamId, lines: z.array(LogLine) }),
  Data.extend({ stream: StreamId }),
  InputAck.extend({ stream: StreamId }),
  z.object({
    type: z.literal('end'),
    stream: StreamId,
    error: z.string().max(2000).optional(),
    exitCode: z.int().optional(),
    /** The result of a call. */
    result: z.unknown().optional(),
  }),
  NetworkApplied,
]);

export const ManagerMessage = z.discriminatedUnion('type', [
  /** Answers `hello`, within a few seconds if another connection has to be checked first. A full set follows. */
  z.object({
    type: z.literal('welcome'),
    clusterId: Id,
    /** Rises each time that a manager takes over. An agent refuses assignments below the highest that it has seen. */
    epoch: Epoch,
    version: z.string(),
    managers: z.array(z.string()),
    heartbeatMs: z.number().positive(),
    /** See `fenced` in an assignment. */
    fenceAfterMs: z.number().positive().optional(),
  }),
  /** Answers each heartbeat. With `probe` it is unprompted, and asks the agent for a heartbeat at once. */
  z.object({ type: z.literal('heartbeat'), probe: z.boolean().optional() }),
  z.object({
    type: z.literal('assignments'),
    epoch: Epoch,
    /** Counts up by one on a connection. After a gap the agent reconnects, and so gets a full set. */
    sequence: z.int(),
    /** The node's whole set, rather than changes to it. */
    full: z.boolean(),
    tasks: z.array(Assignment),
    removed: z.array(Id),
    /** With a full set: tasks that the manager doesn't know, and that the agent must leave exactly as they are. */
    keep: z.array(Id).optional(),
    /** Sent here or with a call whenever it has changed, but never while a restore waits to be confirmed. */
    position: StorePosition.optional(),
  }),
  /** Replaces the list of manager addresses. */
  z.object({ type: z.literal('managers'), managers: z.array(z.string()) }),
  /**
   * The connection is about to be closed. With `final` the agent exits, and otherwise it tries again.
   * Its containers are left alone, unless the code is `removed`: then they are stopped and removed first.
   */
  z.object({ type: z.literal('refused'), code: z.string(), message: z.string(), final: z.boolean() }),
  z.object({
    type: z.literal('logs'),
    stream: StreamId,
    taskId: Id,
    follow: z.boolean(),
    tail: z.int().nonnegative().optional(),
    sinceMs: z.number().optional(),
    /** Asks for smaller `output` messages. A line is never split for it. */
    chunkBytes: z.int().positive().optional(),
  }),
  /** Sent only to an agent of `SINCE.exec` or later. An older agent would skip it and never answer. */
  ExecCommand.extend({ type: z.literal('exec'), stream: StreamId, taskId: Id }),
  /** Like `exec`, for the main process of a one-off task that has yet to start. It needs `SINCE.run`. */
  z.object({ type: z.literal('attach'), stream: StreamId, taskId: Id }),
  /** Like `exec`, with a tar stream as the input or output. It needs `SINCE.copy`. */
  Copy.extend({ type: z.literal('copy'), stream: StreamId, taskId: Id }),
  /** Sent only to an agent that knows the call. The agent answers with `end`. */
  z.object({
    type: z.literal('call'),
    stream: StreamId,
    name: z.string(),
    params: z.unknown(),
    position: StorePosition.optional(),
  }),
  NetworkMessage,
  Input.extend({ stream: StreamId }),
  InputEnd.extend({ stream: StreamId }),
  Resize.extend({ stream: StreamId }),
  /** Acknowledges one `output` or `data` message, once the manager has passed it on. */
  z.object({ type: z.literal('ack'), stream: StreamId }),
  z.object({ type: z.literal('cancel'), stream: StreamId }),
]);

export type JoinRequest = z.infer<typeof JoinRequest>;
export type JoinAnswer = z.infer<typeof JoinAnswer>;
export type StorePosition = z.infer<typeof StorePosition>;
export type LogLine = z.infer<typeof LogLine>;
export type AgentMessage = z.infer<typeof AgentMessage>;
export type ManagerMessage = z.infer<typeof ManagerMessage>;
export type MessageOf<Union, Type> = Extract<Union, { type: Type }>;

const Envelope = z.object({ type: z.string() });

function reader<Message>(
  schema: z.ZodType<Message> & { options: readonly { shape: { type: z.ZodLiteral<string> } }[] },
): (text: string) => Message | undefined {
  const knownTypes = new Set(schema.options.map((option) => option.shape.type.value));
  return (text) => {
    let value: unknown;
    try {
      value = JSON.parse(text);
    } catch {
      // The parser's own message would quote the text, which may hold secrets.
      throw new Error('malformed message: not JSON');
    }
    const parsed = parseToFirstFault(schema, value);
    if (parsed.success) return parsed.data;
    const envelope = Envelope.safeParse(value);
    if (envelope.success && !knownTypes.has(envelope.data.type)) return undefined;
    const [issue] = parsed.error.issues;
    throw new Error(`malformed message: ${issue?.path.join('.').slice(0, 200)}: ${issue?.message}`);
  };
}

/** These two return undefined for a message type from a later release, and throw for a malformed message. */
export const readAgentMessage: (text: string) => AgentMessage | undefined = reader(AgentMessage);
export const readManagerMessage: (text: string) => ManagerMessage | undefined = reader(ManagerMessage);
