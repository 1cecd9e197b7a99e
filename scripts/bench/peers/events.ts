import { createInterface } from 'node:readline';
import type { Readable } from 'node:stream';
import type { Lab } from '../../lab/lab.ts';
import { waitFor } from '../../process.ts';

/** On every container of a workload. Its value names the workload and its version. */
export const LABEL = 'bench.release';
const WAIT_MS = 45_000;
/** On top of that. Nomad's roll takes over 10 s for each. */
const WAIT_EACH_MS = 15_000;

interface ContainerEvent {
  action: string;
  release: string;
  /** By the engine's clock, which in a lab is this process's too. */
  atMs: number;
}

interface EngineEvent {
  Action: string;
  Actor: { Attributes: Record<string, string> };
  timeNano: number;
}

/** What the engines say of the workloads' containers. */
export class Events {
  private readonly seen: ContainerEvent[] = [];

  async follow(lab: Lab): Promise<void> {
    const filters = { type: ['container' as const], label: [LABEL] };
    for (const host of lab.hosts) void this.read((await lab.engine(host).getEvents({ filters })) as Readable);
  }

  /** Until the stream ends, as it does abruptly with its lab. */
  async read(input: Readable): Promise<void> {
    const lines = createInterface({ input }).on('line', (line) => {
      const { Action: action, Actor, timeNano } = JSON.parse(line) as EngineEvent;
      this.seen.push({ action, release: Actor.Attributes[LABEL] ?? '', atMs: timeNano / 1e6 });
    });
    await new Promise((resolve) => lines.on('close', resolve).on('error', resolve));
  }

  /** Waits until `count` containers of the release have started after `sinceMs`, and gives the seconds to the last. */
  async secondsToStarts(release: string, count: number, sinceMs: number): Promise<number> {
    const starts = (): ContainerEvent[] =>
      this.seen
        .filter((event) => event.action === 'start' && event.release === release && event.atMs >= sinceMs)
        .sort((a, b) => a.atMs - b.atMs);
    const last = await waitFor(
      `${count} of ${release} to start`,
      () => starts()[count - 1],
      WAIT_MS + count * WAIT_EACH_MS,
    );
    return (last.atMs - sinceMs) / 1000;
  }
}
