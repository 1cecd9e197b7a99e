// The WebSocket of `berth exec`, which relays between a client and a command in a task's container.
import { type WebSocket, WebSocketServer } from 'ws';
import type { z } from 'zod';
import {
  EXEC_PATH,
  ExecRequest,
  MAX_EXEC_MESSAGE_BYTES,
  type TerminalSize,
  type ToClient,
  ToCommand,
} from '../../shared/protocol/exec.ts';
import type { Cancel } from '../../shared/util/clock.ts';
import { InputError, messageOf, parseToFirstFault } from '../../shared/util/errors.ts';
import type { Token } from '../core/state/records.ts';
import type { ExecStream } from '../dispatcher/streams.ts';
import { chooseTarget, notAnswering } from '../workers/exec-target.ts';
import type { ApiParts, Upgrade } from './context.ts';
import { failureOf } from './errors.ts';
import { checkJsonShape } from './guard/json.ts';
import { LIMITS } from './guard/limits.ts';

const REQUEST_TIMEOUT_MS = 10_000;
const TOKEN_CHECK_MS = 1000;
/** Resizes have no flow control, so only the latest in each such interval is passed on. */
const RESIZE_EVERY_MS = 50;
/** TCP keep-alive. A WebSocket ping would not do: a client whose stdout is a full pipe is blocked, and can't answer. */
const KEEP_ALIVE_MS = 15_000;

function read<Message>(schema: z.ZodType<Message>, bytes: Buffer): Message {
  checkJsonShape(bytes, 'a message');
  let value: unknown;
  try {
    value = JSON.parse(bytes.toString());
  } catch {
    throw new InputError('a message is not JSON');
  }
  const parsed = parseToFirstFault(schema, value);
  if (parsed.success) return parsed.data;
  const [issue] = parsed.error.issues;
  throw new InputError(`/${issue?.path.join('/')}: ${issue?.message}`.slice(0, 400));
}

/** One client's connection, from its request to the end of its command. */
class ExecSession {
  private readonly parts: ApiParts;
  private readonly socket: WebSocket;
  /** Throws once the token has expired or been revoked. */
  private readonly token: () => Token;
  private readonly cancels: Record<string, Cancel> = {};
  private stream: ExecStream | undefined;
  private nextSize: TerminalSize | undefined;
  private hasRequest = false;
  private isOver = false;

  constructor(parts: ApiParts, socket: WebSocket, token: () => Token) {
    this.parts = parts;
    this.socket = socket;
    this.token = token;
    this.cancels.request = parts.clock.after(REQUEST_TIMEOUT_MS, () =>
      this.refuse(new InputError('the client did not say which command to run')),
    );
    this.cancels.commits = parts.loop.listen((changes) => {
      if (changes.some(({ kind }) => kind === 'token')) this.watchToken();
    });
    socket.on('message', (data) => void this.receive(data as Buffer).catch((error: unknown) => this.refuse(error)));
    socket.on('error', () => this.close()).on('close', () => this.close());
    this.watchToken();
  }

  private watchToken(): void {
    this.cancels.token?.();
    this.cancels.token = this.parts.clock.after(TOKEN_CHECK_MS, () => this.watchToken());
    try {
      this.token();
    } catch (error) {
      this.refuse(error);
    }
  }

  private async receive(bytes: Buffer): Promise<void> {
    if (this.isOver) return;
    if (!this.hasRequest) {
      this.hasRequest = true;
      this.cancels.request?.();
      return this.start(read(ExecRequest, bytes));
    }
    if (!this.stream) throw new InputError('the client sent a message before its command had started');
    const message = read(ToCommand, bytes);
    try {
      if (message.type === 'resize') this.resizeSoon(message.size);
      else this.stream.send(message);
    } catch (error) {
      throw new InputError(`the client broke the protocol: ${messageOf(error)}`);
    }
  }

  private async start({ type: _, of, slot, node, ...command }: ExecRequest): Promise<void> {
    const { loop, dispatcher } = this.parts;
    const actor = this.token().name;
    // The exec is recorded before it runs. The command is left out of the event, because people put passwords in it.
    const target = await loop.submit((tx) => {
      const chosen = chooseTarget(tx.state, { of, slot, node });
      const { id: task, spec } = chosen.task;
      const about = { stack: spec.stack, service: spec.service, task, node: chosen.node.name };
      tx.emit({ type: 'task.exec', message: `a command was started in ${chosen.label}`, ...about, actor });
      return chosen;
    });
    if (this.isOver) return;
    const streams = dispatcher.streamsOf(target.node.id);
    if (!streams) throw notAnswering(target);
    this.stream = streams.exec(target.task.id, command, (message) => {
      if (message.type !== 'end') return this.send(message);
      this.send({ ...message, error: message.error && `${target.label}: ${message.error}` });
      this.close();
    });
    this.send({ type: 'started', task: target.task.id });
  }

  private resizeSoon(size: TerminalSize): void {
    const isDue = this.nextSize !== undefined;
    this.nextSize = size;
    if (isDue) return;
    this.cancels.resize = this.parts.clock.after(RESIZE_EVERY_MS, () => {
      this.stream?.send({ type: 'resize', size: this.nextSize ?? size });
      this.nextSize = undefined;
    });
  }

  private send(message: ToClient): void {
    // Flow control keeps an honest client from this. Only one that acknowledges output it hasn't read gets this far
    // behind.
    if (this.socket.bufferedAmount > MAX_EXEC_MESSAGE_BYTES) this.socket.terminate();
    else if (!this.isOver) this.socket.send(JSON.stringify(message));
  }

  private refuse(error: unknown): void {
    const { status, code, message } = failureOf(error);
    if (status === 500) this.parts.log.error({ err: error, route: EXEC_PATH }, 'a request failed');
    this.send({ type: 'refused', code, message });
    this.close();
  }

  private close(): void {
    this.isOver = true;
    for (const cancel of Object.values(this.cancels)) cancel();
    this.stream?.cancel();
    this.socket.close();
  }
}

/** Opens the socket of a `berth exec`, for an admin. */
export function execUpgrade(parts: ApiParts): Upgrade {
  const { guard } = parts;
  const server = new WebSocketServer({ noServer: true, clientTracking: false, maxPayload: MAX_EXEC_MESSAGE_BYTES });
  return (request, stream, head) => {
    const { id } = guard.admitToken(request, 'admin');
    stream.once('close', guard.openStream(id, 'commands', LIMITS.execStreams));
    guard.allowFinalMessage(request.socket);
    request.socket.setKeepAlive(true, KEEP_ALIVE_MS);
    const token = (): Token => guard.tokenOf(request, 'admin');
    server.handleUpgrade(request, stream, head, (socket) => new ExecSession(parts, socket, token));
  };
}
