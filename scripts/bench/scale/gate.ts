import { hasCode } from '../../../shared/util/fs.ts';

const AT_ONCE = 128;
const REFUSED_FOR_MS = 200;

/**
 * Real agents each have a processor for their handshake. Thousands at once in one process would delay its heartbeats,
 * so that the agents that are connected dial again, and none would ever settle.
 */
export class Gate {
  private readonly waiting: (() => void)[] = [];
  private underWay = 0;
  private refusal: { error: unknown; untilMs: number } | undefined;

  async pass<Result>(signal: AbortSignal, dial: () => Promise<Result>): Promise<Result> {
    if (this.underWay >= AT_ONCE) await new Promise<void>((enter) => this.waiting.push(enter));
    else this.underWay++;
    try {
      signal.throwIfAborted();
      if (this.refusal && performance.now() < this.refusal.untilMs) throw this.refusal.error;
      return await dial().catch((error: unknown) => {
        if (hasCode(error, 'ECONNREFUSED')) this.refusal = { error, untilMs: performance.now() + REFUSED_FOR_MS };
        throw error;
      });
    } finally {
      // The latest first, since the earliest is about to give up. It takes this one's place.
      const next = this.waiting.pop();
      if (next) next();
      else this.underWay--;
    }
  }
}
