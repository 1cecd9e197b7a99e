import { once } from 'node:events';
import { WebSocket } from 'ws';
import type { Credential } from '../../shared/api/token.ts';
import { dialManager } from '../../shared/client/dial.ts';
import type { Fingerprint } from '../../shared/model/node.ts';
import type { Assignment, TaskReport } from '../../shared/model/task.ts';
import { AGENT_PATH, type AgentMessage, type ManagerMessage } from '../../shared/protocol/messages.ts';
import { READ_USAGE, type Usage } from '../../shared/protocol/usage.ts';
import { VERSION } from '../../shared/util/version.ts';

const DIAL_TIMEOUT_MS = 30_000;

export interface Host {
  name: string;
  address?: string;
  labels?: Record<string, string>;
  fingerprint: Fingerprint;
  usage?: Usage;
  /** What each of its containers has logged. */
  log?: string[];
}

interface Membership {
  /** With the node's own secret. */
  credential: Credential;
  clusterId: string;
}

/** An image's tag says what its container does: `crashing` keeps exiting, `slow` never gets healthy, and any other runs. */
function reportOn({ id, desired, container: { image } }: Assignment): TaskReport {
  if (desired === 'ready') return { id, state: 'assigned', prepared: true };
  const started = { id, prepared: true, started: true, containerId: id };
  if (desired === 'shutdown') return { ...started, state: 'shutdown' };
  if (image.endsWith('slow')) return { ...started, state: 'starting' };
  if (!image.endsWith('crashing')) return { ...started, state: 'running', up: true };
  return { ...started, state: 'running', restarts: 7, crashes: 7, exitCode: 1, reason: 'exited with code 1' };
}

/** A node with no engine. It speaks the agent's protocol to a real manager, and says that it does as it is told. */
export class StandIn {
  readonly host: Host;
  private readonly membership: Membership;
  private readonly followers = new Set<number>();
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

  private receive(socket: WebSocket, message: ManagerMessage): void {
    const { usage, log = [] } = this.host;
    if (message.type === 'welcome') {
      const beats = setInterval(() => this.send({ type: 'heartbeat' }), message.heartbeatMs);
      socket.once('close', () => clearInterval(beats));
    } else if (message.type === 'heartbeat' && message.probe) {
      this.send({ type: 'heartbeat' });
    } else if (message.type === 'assignments') {
      this.send({ type: 'reports', reports: message.tasks.map(reportOn) });
      socket.emit('assigned');
    } else if (message.type === 'call') {
      const result = message.name === READ_USAGE.name ? usage : undefined;
      this.send({ type: 'end', stream: message.stream, ...(result ? { result } : { error: 'it has no engine' }) });
    } else if (message.type === 'logs' && message.follow) {
      this.followers.add(message.stream);
    } else if (message.type === 'logs') {
      if (log.length > 0) this.output(message.stream, log);
      this.send({ type: 'end', stream: message.stream });
    } else if (message.type === 'cancel') {
      this.followers.delete(message.stream);
    }
  }
}
