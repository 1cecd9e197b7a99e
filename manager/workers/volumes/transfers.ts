import { randomUUID } from 'node:crypto';
import type { Socket } from 'node:net';
import { Transform } from 'node:stream';
import { Refusal } from '../../../shared/util/errors.ts';

type End = 'sender' | 'receiver';

interface Transfer {
  /** The id of the node at each end. It is deleted when that node connects, so each end can be taken only once. */
  awaited: Partial<Record<End, string>>;
  pipe: Transform;
  /** The pipe may carry nothing for long, so its connections must not time out. */
  mayIdle: boolean;
}

/** Pipes from one node's upload to another's download. Nothing is stored, and a slow receiver slows the sender. */
export class Transfers {
  private readonly open = new Map<string, Transfer>();

  /** Returns the transfer's id. The transfer is cut off when the signal is aborted. */
  begin(nodeIds: Record<End, string>, signal: AbortSignal, onBytes: (count: number) => void, mayIdle = false): string {
    return this.beginPipe(nodeIds, signal, onBytes, mayIdle).id;
  }

  /** As `begin`, but the manager itself may be one end, and then uses `pipe`. */
  beginPipe(
    nodeIds: Transfer['awaited'],
    signal: AbortSignal,
    onBytes: (count: number) => void,
    mayIdle = true,
  ): { id: string; pipe: Transform } {
    signal.throwIfAborted();
    const id = randomUUID();
    const pipe = new Transform({
      transform(chunk: Buffer, _encoding, done) {
        onBytes(chunk.length);
        done(null, chunk);
      },
    });
    this.open.set(id, { awaited: { ...nodeIds }, pipe: pipe.on('error', () => undefined), mayIdle });
    signal.addEventListener('abort', () => {
      this.open.delete(id);
      if (!pipe.readableEnded) pipe.destroy(new Error('the transfer was given up'));
    });
    return { id, pipe };
  }

  take(id: string, end: End, nodeId: string, socket: Socket | null | undefined): Transform {
    const transfer = this.open.get(id);
    if (transfer?.awaited[end] !== nodeId)
      throw new Refusal('forbidden', `this node is not the ${end} of such a transfer`);
    delete transfer.awaited[end];
    if (transfer.mayIdle) socket?.setTimeout(0);
    return transfer.pipe;
  }
}
