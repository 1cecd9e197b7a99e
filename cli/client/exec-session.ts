// The client's end of `berth exec`, `run` and `cp`: a WebSocket to the manager that carries the command's input and output.
import { createReadStream, fstatSync } from 'node:fs';
import type { Readable } from 'node:stream';
import WebSocket from 'ws';
import type { Credential } from '../../shared/api/token.ts';
import { DIAL_TIMEOUT_MS, failureOf } from '../../shared/client/client.ts';
import { dialManager, MANAGER_SERVER_NAME } from '../../shared/client/dial.ts';
import type { TerminalSize } from '../../shared/model/task.ts';
import {
  chunksOf,
  EXEC_PATH,
  MAX_EXEC_MESSAGE_BYTES,
  type SessionRequest,
  type ToClient,
  type ToCommand,
} from '../../shared/protocol/exec.ts';
import { SendWindow } from '../../shared/protocol/window.ts';
import { InputError, Unconfirmed } from '../../shared/util/errors.ts';
import type { Output } from '../output/output.ts';

const START_TIMEOUT_MS = 60_000;
const KEEP_ALIVE_MS = 15_000;
/** The exit code that a shell reports for a command killed by SIGPIPE. */
const BROKEN_PIPE_EXIT_CODE = 141;

export interface Terminal {
  stdin: Readable & { isTTY?: boolean; setRawMode?(isRaw: boolean): unknown };
  output: Output;
}

/**
 * Opens standard input. `process.stdin` reads as empty for a disk or a directory, which would silently lose the input.
 */
export function openStdin(): Terminal['stdin'] {
  const stats = fstatSync(0);
  if (stats.isDirectory()) throw new InputError('stdin is a directory; redirect a file or a pipe instead');
  return stats.isBlockDevice() ? createReadStream('', { fd: 0 }) : process.stdin;
}

function sizeOf({ stdout, stderr }: Output): TerminalSize | undefined {
  const { rows, columns } = stdout.isTTY ? stdout : stderr;
  return rows && columns ? { rows, columns } : undefined;
}

/** Connects these streams to what the request starts in a container, and returns its exit code. */
export async function runSession(
  credential: Credential,
  request: SessionRequest,
  { stdin, output }: Terminal,
): Promise<number> {
  const streams = request.type === 'copy' ? { tty: false, stdin: request.direction === 'in' } : request;
  const first = JSON.stringify({ ...request, size: streams.tty ? sizeOf(output) : undefined });
  if (Buffer.byteLength(first) > MAX_EXEC_MESSAGE_BYTES)
    throw new InputError('the command and its environment are larger than 1 MiB; pass large data on stdin');
  const { socket } = await dialManager({ ...credential, timeoutMs: DIAL_TIMEOUT_MS });
  const webSocket = new WebSocket(`wss://${MANAGER_SERVER_NAME}${EXEC_PATH}`, {
    createConnection: () => socket.setKeepAlive(true, KEEP_ALIVE_MS),
    headers: { authorization: `Bearer ${credential.secret}` },
    perMessageDeflate: false,
  });
  const ended = new AbortController();
  const window = new SendWindow(ended.signal);
  const isRaw = streams.tty && streams.stdin && stdin.isTTY;
  const send = (message: ToCommand): void => webSocket.send(JSON.stringify(message));
  const resize = (): void => {
    const size = sizeOf(output);
    if (size) send({ type: 'resize', size });
  };
  const begin = async (): Promise<void> => {
    if (streams.tty) for (const stream of [output.stdout, output.stderr]) stream.on('resize', resize);
    if (!streams.stdin) return;
    if (isRaw) stdin.setRawMode?.(true);
    for await (const bytes of stdin) {
      for (const data of chunksOf(bytes)) {
        await window.take();
        send({ type: 'input', data });
      }
    }
    send({ type: 'input-end' });
  };
  let deadline: NodeJS.Timeout | undefined;
  try {
    return await new Promise<number>((resolve, reject) => {
      deadline = setTimeout(() => reject(new Error('no answer from the manager')), START_TIMEOUT_MS);
      output.closed.addEventListener('abort', () => resolve(BROKEN_PIPE_EXIT_CODE));
      webSocket.on('open', () => webSocket.send(first));
      webSocket.on('unexpected-response', (_request, response) => void failureOf(response).then(reject, reject));
      webSocket.on('error', (error) => reject(new Error(`lost the connection to the manager (${error.message})`)));
      webSocket.on('close', () => reject(new Error('lost the connection to the manager')));
      webSocket.on('message', (text) => {
        const message = JSON.parse(text.toString()) as ToClient;
        switch (message.type) {
          case 'waiting':
            clearTimeout(deadline);
            return output.warn(message.reason ? [message.reason] : [], '');
          case 'started':
            clearTimeout(deadline);
            output.warn(message.warning ? [message.warning] : []);
            return void begin().catch(reject);
          case 'data':
            return void output[message.source].write(Buffer.from(message.data, 'base64'), () => send({ type: 'ack' }));
          case 'input-ack':
            return window.acknowledge();
          case 'end':
            return message.exitCode === undefined ? reject(new Error(message.error)) : resolve(message.exitCode);
          case 'refused':
            if (message.risks) return reject(new Unconfirmed(message.risks));
            return reject(message.code === 'invalid' ? new InputError(message.message) : new Error(message.message));
        }
      });
    });
  } finally {
    clearTimeout(deadline);
    ended.abort();
    for (const stream of [output.stdout, output.stderr]) stream.off('resize', resize);
    if (isRaw) stdin.setRawMode?.(false);
    socket.destroy();
  }
}
