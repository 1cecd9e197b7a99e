import { once } from 'node:events';
import { WebSocket } from 'ws';
import type { Credential } from '../../shared/api/token.ts';
import { dialManager } from '../../shared/client/dial.ts';
import type { Fingerprint } from '../../shared/model/node.ts';
import type { Assignment, TaskReport } from '../../shared/model/task.ts';
import { AGENT_PATH, type AgentMessage, type ManagerMessage } from '../../shared/protocol/messages.ts';
import { READ_TASK_USAGE, READ_USAGE, type TaskUsage, type Usage } from '../../shared/protocol/usage.ts';
import { VERSION } from '../../shared/util/version.ts';

const DIAL_TIMEOUT_MS = 30_000;

export interface Host {
  name: string;
  address?: string;
  labels?: Record<string, string>;
  fingerprint: Fingerprint;
  usage?: Usage;
  /** What each of its tasks uses. */
  taskUsage?: Omit<TaskUsage, 'task'>;
  /** If set, the tasks that it is given never start, for this reason. */
  stalled?: string;
  /** What each of its containers has logged. */
  log?: string[];
}

interface Membership {
  /** With the node's own secret. */
  credential: Credential;
  clusterId: string;
}

/**
 * An image's tag says what its container does: `crashing` keeps exiting, `slow` never gets healthy, `brief` completes, and
 * any other runs.
 */
function reportOn({ id, desired, container: { image } }: Assignment, { stalled }: Host): TaskReport {
  if (desired === 'ready') return { id, state: 'assigned', prepared: true };
  const started = { id, prepared: true, started: true, containerId: id };
  if (desired === 'shutdown') return { ...started, state: 'shutdown' };
  if (stalled) return { id, state: 'assigned', reason: stalled };
  if (image.endsWith('brief')) return { ...started, state: 'complete', exitCode: 0 };
  if (image.endsWith('slow')) return { ...started, state: 'starting' };
  if (!image.endsWith('crashing')) return { ...started, state: 'running', up: true };
  return { ...started, state: 'running', restarts: 7, crashes: 7, exitCode: 1, reason: 'exited with code 1' };
}

/** A node with no engine. It speaks the agent's protocol to a real manager, and says that it does as it is told. */
export class StandIn {
  readonly host: Host;
  private readonly membership: Membership;
  private readonly followers = new Set<number>();
  private readonly taskIds = new Set<string>();
  private socket: WebSocket | undefined;

  constructor(host: Host, membership: Membership) {
    this.host = host;
    this.membership = membership;
  }

  /** Resolves once it has been given its tasks. */
  async connect(): Promise<this> {
    const { name, address = '127.0.0.1', fingerprint } = this.host;
    const { credential, clusterId } = this.membership;
    const dialled = await dialManager({ ...credential, timeoutMs: DIAL_TIMEOUT_MS });
    const headers = { authorization: `Bearer ${credential.secret}` };
    const socket = new WebSocket(`ws://manager${AGENT_PATH}`, { createConnection: () => dialled.socket, headers });
    this.socket = socket;
    socket.on('message', (data) => this.receive(socket, JSON.parse(String(data))));
    await once(socket, 'open');
    // A manager that stops resets the connection.
    socket.on('error', () => {});
    const drivers = { docker: { detected: true, healthy: true } };
    const facts = { hostname: name, address, fingerprint: { drivers, networks: ['bridge'], ...fingerprint } };
    this.send({ type: 'hello', instance: 'only', version: VERSION, clusterId, epoch: 0, facts, taskIds: [] });
    await once(socket, 'assigned');
    return this;
  }

  /** Writes to the log of each container that is being followed. */
  say(...texts: string[]): void {
    for (const stream of this.followers) this.output(stream, texts);
  }

  /** Reports that each of its containers has been restarted this many times, and is up again. */
  restartTasks(restarts: number): void {
    const up = { state: 'running', prepared: true, started: true, up: true, restarts } as const;
    this.send({ type: 'reports', reports: [...this.taskIds].map((id) => ({ id, containerId: id, ...up })) });
  }

  get followerCount(): number {
    return this.followers.size;
  }

  disconnect(): void {
    this.followers.clear();
    this.socket?.terminate();
  }

  private send(message: AgentMessage): void {
    this.socket?.send(JSON.stringify(message));
  }

  private output(stream: number, texts: string[]): void {
    const time = new Date().toISOString();
    this.send({ type: 'output', stream, lines: texts.map((text) => ({ time, source: 'stdout', text })) });
  }

  private answerTo(call: string): Usage | TaskUsage[] | undefined {
    const { usage, taskUsage } = this.host;
    if (call === READ_TASK_USAGE.name) return taskUsage && [...this.taskIds].map((task) => ({ task, ...taskUsage }));
    return call === READ_USAGE.name ? usage : undefined;
  }

  private receive(socket: WebSocket, message: ManagerMessage): void {
    const { log = [] } = this.host;
    if (message.type === 'welcome') {
      const beats = setInterval(() => this.send({ type: 'heartbeat' }), message.heartbeatMs);
      socket.once('close', () => clearInterval(beats));
    } else if (message.type === 'heartbeat' && message.probe) {
      this.send({ type: 'heartbeat' });
    } else if (message.type === 'assignments') {
      this.send({ type: 'reports', reports: message.tasks.map((task) => reportOn(task, this.host)) });
      for (const { id } of message.tasks) this.taskIds.add(id);
      socket.emit('assigned');
    } else if (message.type === 'call') {
      const result = this.answerTo(message.name);
      this.send({ type: 'end', stream: message.stream, ...(result ? { result } : { error: 'it has no engine' }) });
    } else if (message.type === 'logs' && message.follow) {
      this.followers.add(message.stream);
    } else if (message.type === 'logs') {
      if (log.length > 0) this.output(message.stream, log.slice(-(message.tail ?? log.length)));
      this.send({ type: 'end', stream: message.stream });
    } else if (message.type === 'cancel') {
      this.followers.delete(message.stream);
    }
  }
}
