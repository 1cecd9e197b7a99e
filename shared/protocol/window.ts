import { STREAM_WINDOW } from './messages.ts';

/**
 * Flow control for a stream: holds the sender back while too many messages are unacknowledged. Only one caller may
 * wait.
 */
export class SendWindow {
  private readonly signal: AbortSignal;
  private unacknowledged = 0;
  private resume: (() => void) | undefined;

  constructor(signal: AbortSignal) {
    this.signal = signal;
    signal.addEventListener('abort', () => this.resume?.());
  }

  /** Waits until one more may be sent, and counts it. Like `emptied`, it throws once the signal is aborted. */
  async take(): Promise<void> {
    await this.fallTo(STREAM_WINDOW - 1);
    this.unacknowledged++;
  }

  emptied(): Promise<void> {
    return this.fallTo(0);
  }

  acknowledge(): void {
    this.unacknowledged = Math.max(0, this.unacknowledged - 1);
    this.resume?.();
  }

  private async fallTo(count: number): Promise<void> {
    while (this.unacknowledged > count && !this.signal.aborted) {
      await new Promise<void>((resolve) => {
        this.resume = resolve;
      });
    }
    this.signal.throwIfAborted();
  }
}
