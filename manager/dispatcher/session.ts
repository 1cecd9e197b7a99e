import { isAtLeast, SINCE } from '../../shared/protocol/gates.ts';
import type { AgentMessage, ManagerMessage, MessageOf, StorePosition } from '../../shared/protocol/messages.ts';
import type { Delta } from './assignments.ts';
import { Streams } from './streams.ts';

/** One connection to an agent, as the dispatcher sees it. */
export interface Peer {
  send(message: ManagerMessage): void;
  /** Says that the agent reads compressed messages. */
  allowCompression?(): void;
  close(): void;
}

export type Hello = MessageOf<AgentMessage, 'hello'>;

/** A connection whose agent has said hello. */
export class Session {
  readonly nodeId: string;
  readonly hello: Hello;
  readonly heartbeatMs: number;
  readonly streams = new Streams((message) => this.send(message));
  /** The agent has reported on its tasks since it connected. Until then, their stored status may be stale. */
  hasReported = false;
  /** The node has been checked for being ahead of the store. */
  isChecked = false;
  /** How many messages the agent has sent since its hello. */
  messageCount = 0;
  /** How many of this session's commands the loop has yet to finish. */
  backlog = 0;
  /** The sequence number of the latest `network` message, or 0 before the first. */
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
    if (isAtLeast(hello.version, SINCE.compressedMessages)) peer.allowCompression?.();
  }

  get hasFullSet(): boolean {
    return this.sequence > 0;
  }

  /**
   * Sends a message. Assignments and calls also carry the store's position, if that has changed since it was last sent.
   */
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

  /** Sends a refusal and closes the connection. `final` tells the agent not to try again. */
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
