// The agent's side of `berth exec` and `cp`.

import type { TerminalSize } from '../../shared/model/task.ts';
import type {} from '../../shared/protocol/exec.ts';
import { type ManagerMessage, type MessageOf, STREAM_WINDOW } from '../../shared/protocol/messages.ts';
import { KeyedMutex } from '../../shared/util/keyed-mutex.ts';
import type { RunningCommand } from '../docker/engine.ts';
import type { TaskLogs } from '../reconciler/task-log.ts';

export async function startExec(
  tasks: TaskLogs,
  request: MessageOf<ManagerMessage, 'exec' | 'copy'>,
  signal: AbortSignal,
): Promise<RunningCommand> {
  const source = tasks.logSource(request.taskId);
  if (!source) throw new Error('the node does not have this task');
  const { session, container, outage } = source;
  if (!session) throw new Error(outage ?? 'the Docker engine has not answered yet');
  if (request.type === 'copy') {
    if (!container || !session.copy) throw new Error('it has no container');
    return session.copy(container.id, request, signal);
  }
  if (container?.status !== 'running') throw new Error('its container is not running');
  if (!session.exec) throw new Error("the node's engine can't run commands");
  return session.exec(container.id, request, signal);
}

/** Passes a client's input and terminal size on to a command, in order. Both may arrive before the command starts. */
export class ExecInput {
  private readonly started: Promise<RunningCommand | undefined>;
  private readonly acknowledge: () => void;
  private readonly queue = new KeyedMutex();
  private waitingCount = 0;
  private hasEnded = false;
  private nextSize: TerminalSize | undefined;

  constructor(started: Promise<RunningCommand>, acknowledge: () => void) {
    this.started = started.catch(() => undefined);
    this.acknowledge = acknowledge;
  }

  receive(message: MessageOf<ManagerMessage, 'input' | 'input-end' | 'resize'>): void {
    if (message.type === 'resize') {
      const isDue = this.nextSize !== undefined;
      this.nextSize = message.size;
      if (!isDue) void this.queue.take('resize', () => this.resize());
    } else if (!this.hasEnded) {
      this.hasEnded = message.type === 'input-end';
      if (!this.hasEnded && ++this.waitingCount > STREAM_WINDOW) throw new Error('it sent input beyond the window');
      void this.queue.take('input', () => this.write(message));
    }
  }

  private async write(message: MessageOf<ManagerMessage, 'input' | 'input-end'>): Promise<void> {
    const running = await this.started;
    if (message.type === 'input-end') return running?.endInput();
    if (!(await running?.write(Buffer.from(message.data, 'base64')))) return;
    this.waitingCount--;
    this.acknowledge();
  }

  private async resize(): Promise<void> {
    const running = await this.started;
    const size = this.nextSize;
    this.nextSize = undefined;
    if (size) await running?.resize(size);
  }
}
