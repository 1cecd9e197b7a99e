import type { AgentMessage, ManagerMessage, MessageOf, StorePosition } from '../../shared/protocol/messages.ts';
import type { Delta } from './assignments.ts';
import { Streams } from './streams.ts';

/** One connection to an agent, as the dispatcher sees it. */
export interface Peer {
  send(message: ManagerMessage): void;
  close(): void;
}

export type Hello = MessageOf<AgentMessage, 'hello'>;

/** A connection whose agent has said hello. */
export class Session {
  readonly nodeId: string;
  readonly hello: Hello;
  readonly heartbeatMs: number;
  readonly streams = new Streams((message) => this.send(message));
  /** It has said how its tasks are since it connected. Until then, what is stored of them may be stale. */
  hasReported = false;
  /** It has been looked at for being ahead of the manager. */
  isChecked = false;
  messageCount = 0;
  /** Commands of its own that the loop has yet to finish. */
  backlog = 0;
  /** Of the latest `network` message. */
  networkSequence = 0;
  isClosed = false;
  private readonly peer: Peer;
  private readonly position: () => StorePosition | undefined;
  private sentPosition: StorePosition | undefined;
  private sequence = 0;

  constructor(
    nodeId: string,
    hello: Hello,
    peer: Peer,
    heartbeatMs: number,
    position: () => StorePosition | undefined,
  ) {
    this.position = position;
    this.heartbeatMs = heartbeatMs;
    this.nodeId = nodeId;
    this.hello = hello;
    this.peer = peer;
  }

  get hasFullSet(): boolean {
    return this.sequence > 0;
  }

  send(message: ManagerMessage): void {
    if (this.isClosed) return;
    const position = this.position();
    if ((message.type === 'assignments' || message.type === 'call') && position !== this.sentPosition) {
      this.sentPosition = position;
      this.peer.send({ ...message, position });
    } else {
      this.peer.send(message);
    }
  }

  assign(epoch: number, delta: Delta, full: boolean): void {
    this.send({ type: 'assignments', epoch, full, sequence: ++this.sequence, ...delta });
  }

  refuse(code: string, message: string, final: boolean): void {
    this.send({ type: 'refused', code, message, final });
    this.close();
  }

  close(): void {
    if (this.isClosed) return;
    this.isClosed = true;
    this.streams.close('the connection to its node was lost');
    this.peer.close();
  }
}
