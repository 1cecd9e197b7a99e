// The WebSocket of `berth exec`, `run` and `cp`, which relays between a client and a task's container.
import { type WebSocket, WebSocketServer } from 'ws';
import type { z } from 'zod';
import { HELD_FOR_DATA } from '../../shared/model/storage.ts';
import { AWAITS_CLIENT, type TerminalSize } from '../../shared/model/task.ts';
import {
  type Copy,
  EXEC_PATH,
  MAX_EXEC_MESSAGE_BYTES,
  type RunRequest,
  SessionRequest,
  type ToClient,
  ToCommand,
} from '../../shared/protocol/exec.ts';
import type { Cancel } from '../../shared/util/clock.ts';
import { InputError, messageOf, parseToFirstFault, Refusal } from '../../shared/util/errors.ts';
import { endOneOff, startOneOff, warningFor } from '../core/commands/one-offs.ts';
import { noticeOf } from '../core/commands/restore/hold.ts';
import { findNode, findService } from '../core/state/find.ts';
import { hasEnded, isWanted } from '../core/state/queries.ts';
import type { Task, Token } from '../core/state/records.ts';
import type { Transaction } from '../core/state/transaction.ts';
import type { CommandRequest, ExecStream } from '../dispatcher/streams.ts';
import type { Target } from '../workers/exec-target.ts';
import { chooseTarget, idleTarget, notAnswering } from '../workers/exec-target.ts';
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

/** The command is left out of the event, because people put passwords in it. */
function emitUse(tx: Transaction, { task, node, label }: Target, actor: string, copy: Copy | undefined): void {
  const service = task.oneOff?.service ?? task.spec.service;
  const about = { stack: task.spec.stack, service, task: task.id, node: node.name, actor };
  const what = copy ? `files were copied ${copy.direction === 'in' ? 'to' : 'from'}` : 'a command was started in';
  tx.emit({ type: copy ? 'task.copy' : 'task.exec', message: `${what} ${label}`, ...about });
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
      const request = read(SessionRequest, bytes);
      return request.type === 'run' ? this.run(request) : this.start(request);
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

  private async start({ of, slot, node, ...request }: Exclude<SessionRequest, RunRequest>): Promise<void> {
    const actor = this.token().name;
    const isCopy = request.type === 'copy';
    const idle = isCopy && (await this.parts.loop.read((state) => idleTarget(state, { of, slot, node })));
    if (idle) return this.copyWhileIdle(idle, request);
    // The event is recorded first.
    const target = await this.parts.loop.submit((tx) => {
      const chosen = chooseTarget(tx.state, { of, slot, node }, isCopy ? 'copy' : 'exec');
      emitUse(tx, chosen, actor, isCopy ? request : undefined);
      return chosen;
    });
    const taskId = target.task.id;
    this.open(target, isCopy ? { ...request, taskId } : { ...request, type: 'exec', taskId });
    this.send({ type: 'started', task: taskId });
  }

  /** Runs a one-off task with its client attached. */
  private async run(request: RunRequest): Promise<void> {
    const target = await this.makeOneOff(request, (task) => {
      if (task.status.started) this.send({ type: 'started', task: task.id, warning: warningFor(task) });
      return task.status.started === true;
    });
    this.open(target, { type: 'attach', taskId: target.task.id });
    this.send({ type: 'waiting' });
  }

  /**
   * A container that has ended is no way to a service's data: its mounts have been released, and the engine would make
   * them anew, empty. So the copy goes through a one-off container, which gets no client and therefore never starts.
   */
  private async copyWhileIdle(idle: Pick<RunRequest, 'of' | 'slot' | 'node'>, copy: Copy): Promise<void> {
    const actor = this.token().name;
    const request: RunRequest = {
      type: 'run',
      ...idle,
      entrypoint: [],
      command: ['true'],
      stdin: false,
      tty: false,
      force: true,
    };
    const warning = `${idle.of} is not running, so ${copy.direction === 'in' ? 'only what is copied into its volumes is kept' : 'it has only the files of its image and its volumes'}`;
    const target = await this.makeOneOff(request, ({ id, status }) => {
      if (!status.reason?.includes(AWAITS_CLIENT)) return false;
      this.parts.loop.post((tx) => emitUse(tx, target, actor, copy));
      this.open(target, { ...copy, type: 'copy', taskId: id });
      this.send({ type: 'started', task: id, warning });
      return true;
    });
    this.send({ type: 'waiting' });
  }

  /** Makes a task that lasts only as long as this session. The client is told how it does until `isReady` says so. */
  private async makeOneOff(request: RunRequest, isReady: (task: Task) => boolean): Promise<Target> {
    const { loop, inventory, state } = this.parts;
    if (state.cluster.restored) throw new Refusal('conflict', noticeOf(state.cluster.restored));
    const actor = this.token().name;
    await inventory.refreshFor((state) => [findService(state, request.of)]);
    const target = await loop.submit((tx) => {
      const task = startOneOff(tx, request, actor);
      const node = findNode(tx.state, task.nodeId ?? '');
      return { task, node, label: `${request.of} on ${node.name}` };
    });
    const taskId = target.task.id;
    const end = (): void => loop.post((tx) => endOneOff(tx, taskId));
    if (this.isOver) {
      end();
      return target;
    }
    this.cancels.oneOff = end;
    let hasBegun = false;
    this.cancels.progress = loop.listen((changes) => {
      const change = changes.findLast(({ kind, key }) => kind === 'task' && key === taskId);
      try {
        if (change?.kind !== 'task') return;
        const task = change.after;
        if (hasBegun && task?.stopReason && !hasEnded(task))
          throw new Refusal('conflict', `${target.label} was ended: ${task.stopReason}`);
        hasBegun ||= task !== undefined && isReady(task);
        if (!hasBegun) this.tellProgress(target, task);
      } catch (error) {
        this.refuse(error);
      }
    });
    return target;
  }

  private tellProgress({ label }: Target, task: Task | undefined): void {
    const reason = task?.status.reason ?? task?.stopReason;
    if (!task || !isWanted(task) || hasEnded(task) || reason?.startsWith(HELD_FOR_DATA))
      throw new Refusal('conflict', `${label}: ${reason ?? 'its node was removed'}`);
    this.send({ type: 'waiting', reason });
  }

  private open(target: Target, request: CommandRequest): void {
    if (this.isOver) return;
    const streams = this.parts.dispatcher.streamsOf(target.node.id);
    if (!streams) throw notAnswering(target);
    this.stream = streams.exec(request, (message) => {
      if (message.type !== 'end') return this.send(message);
      this.send({ ...message, error: message.error && `${target.label}: ${message.error}` });
      this.close();
    });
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
    const { status, ...failure } = failureOf(error);
    if (status === 500) this.parts.log.error({ err: error, route: EXEC_PATH }, 'a request failed');
    this.send({ type: 'refused', ...failure });
    this.close();
  }

  private close(): void {
    if (this.isOver) return;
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
