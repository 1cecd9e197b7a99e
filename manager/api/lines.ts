import { once, setMaxListeners } from 'node:events';
import type { FastifyReply } from 'fastify';
import type { ApiParts } from './context.ts';

/** An empty line this often finds a reader that has gone, and keeps proxies from closing a quiet stream. */
const KEEP_ALIVE_MS = 15_000;

export interface LineWriter {
  /** Resolves when the reader is ready for more, so that a slow one can't make the manager buffer. */
  write(values: unknown[]): Promise<void>;
  /** Aborted when the reader goes, or its token is revoked or expires. */
  signal: AbortSignal;
}

/** Answers with one JSON value a line, for as long as `produce` runs. */
export async function streamLines(
  { log }: ApiParts,
  reply: Pick<FastifyReply, 'raw' | 'hijack' | 'request'>,
  produce: (writer: LineWriter) => Promise<void>,
): Promise<void> {
  const { raw: response, request } = reply;
  const controller = new AbortController();
  const { signal } = controller;
  setMaxListeners(0, signal);
  reply.hijack();
  response.writeHead(200, { 'content-type': 'application/x-ndjson' }).flushHeaders();
  const { socket } = request.raw;
  const abort = (): void => controller.abort();
  response.setMaxListeners(0);
  socket.once('close', abort);
  if (socket.destroyed) abort();
  const keepAlive = setInterval(() => {
    if (!response.writableNeedDrain) response.write('\n');
  }, KEEP_ALIVE_MS);
  const write = async (values: unknown[]): Promise<void> => {
    if (!response.write(values.map((value) => `${JSON.stringify(value)}\n`).join('')))
      await once(response, 'drain', { signal });
  };
  try {
    await produce({ write, signal });
    response.end();
  } catch (error) {
    if (!signal.aborted) log.error({ err: error }, 'a stream failed');
    response.destroy();
  } finally {
    clearInterval(keepAlive);
    socket.off('close', abort);
    controller.abort();
  }
}

/** Calls `look` now and after each commit, never two at a time, until the signal is aborted. */
export async function onEachCommit({ loop }: ApiParts, signal: AbortSignal, look: () => Promise<void>): Promise<void> {
  let changed = true;
  let wake: (() => void) | undefined;
  const notify = (): void => {
    changed = true;
    wake?.();
  };
  const stopListening = loop.listen(notify);
  signal.addEventListener('abort', notify);
  try {
    while (!signal.aborted) {
      if (changed) {
        changed = false;
        await look();
      } else {
        await new Promise<void>((resolve) => {
          wake = resolve;
        });
      }
    }
  } finally {
    stopListening();
  }
}
