import { isAtLeast } from '../../../shared/protocol/gates.ts';
import { MAX_GPUS, type NodeUsage, READ_USAGE, type Usage } from '../../../shared/protocol/usage.ts';
import { pause } from '../../../shared/util/wait.ts';
import type { Node } from '../../core/state/records.ts';
import { byName } from '../../core/views/slots.ts';
import { callNode } from '../../dispatcher/call-node.ts';
import type { WorkerContext } from '../run.ts';

/** However many clients read, a node is asked no more often than this. */
const FRESH_MS = 3000;
/** A client waits this long for a slow node, and then gets that node's last answer if it is newer than `RECENT_MS`. */
const WAIT_MS = 2000;
const RECENT_MS = 30_000;
/** Longer than an agent waits for nvidia-smi. */
const CALL_TIMEOUT_MS = 30_000;

type Parts = Pick<WorkerContext, 'loop' | 'dispatcher' | 'clock'>;

interface Reading {
  askedAtMs: number;
  asking?: Promise<void> | undefined;
  last?: { atMs: number; usage: Usage };
}

/** Asks the nodes how much CPU, memory and GPU they use. Nothing is asked unless a client wants to know. */
export class UsageReader {
  private readonly parts: Parts;
  private readings = new Map<string, Reading>();

  constructor(parts: Parts) {
    this.parts = parts;
  }

  async read(): Promise<NodeUsage[]> {
    const { loop, clock } = this.parts;
    const nodes = await loop.read((state) =>
      [...state.nodes.values()].filter(
        ({ id, agentVersion }) => state.presenceOf(id) === 'heard' && isAtLeast(agentVersion, READ_USAGE.since),
      ),
    );
    const readings = new Map(nodes.map((node) => [node.id, this.refresh(node)]));
    this.readings = readings;
    await pause(clock, WAIT_MS, undefined, Promise.all([...readings.values()].map(({ asking }) => asking)));
    return nodes.sort(byName).flatMap(({ id, name }) => {
      const last = readings.get(id)?.last;
      return last && clock.monotonicMs() - last.atMs < RECENT_MS ? { node: name, ...last.usage } : [];
    });
  }

  private refresh(node: Node): Reading {
    const { clock } = this.parts;
    const reading = this.readings.get(node.id) ?? { askedAtMs: Number.NEGATIVE_INFINITY };
    if (reading.asking || clock.monotonicMs() - reading.askedAtMs < FRESH_MS) return reading;
    const gpus = (node.fingerprint.devices ?? [])
      .filter(({ type, healthy }) => type === 'gpu' && healthy)
      .slice(0, MAX_GPUS)
      .map(({ id, vendor }) => ({ id, vendor }));
    const request = { call: READ_USAGE, params: { gpus }, signal: AbortSignal.timeout(CALL_TIMEOUT_MS) };
    reading.askedAtMs = clock.monotonicMs();
    reading.asking = callNode(this.parts, node, request)
      .then((usage) => {
        reading.last = { atMs: clock.monotonicMs(), usage };
      })
      .catch(() => undefined)
      .finally(() => {
        reading.asking = undefined;
      });
    return reading;
  }
}
