import type { Fingerprint } from '../../shared/model/node.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import type { EngineStatus } from '../docker/engine.ts';
import { ENGINE_NOT_SEEN, engineFingerprint } from './engine.ts';
import { type Probe, sortedSet } from './probe.ts';

export const PROBE_TIMEOUT_MS = 10_000;

export interface FingerprinterParts {
  probes: Record<string, Probe>;
  clock: Clock;
  warn(message: string, probe: string): void;
  onChange(): void;
}

interface Watched {
  name: string;
  probe: Probe;
  lastSeen: Fingerprint;
  isKnown: boolean;
  warnings: string[];
  /** Set until the probe itself returns, so that one that hangs is never started twice. It resolves by the deadline. */
  run?: Promise<void> | undefined;
  isDueAgain?: boolean;
  cancelDeadline?: Cancel;
}

/** Of two devices with one id the later stays, which is the config file's. */
function merge(parts: Fingerprint[]): Fingerprint {
  const devices = new Map(parts.flatMap((part) => part.devices ?? []).map((device) => [device.id, device]));
  const unknown = sortedSet(parts.flatMap((part) => part.unknown ?? []));
  return {
    ...Object.assign({}, ...parts),
    attributes: Object.assign({}, ...parts.map((part) => part.attributes)),
    networks: sortedSet(parts.flatMap((part) => part.networks ?? [])),
    devices: [...devices.values()],
    unknown: unknown.length > 0 ? unknown : undefined,
  };
}

/** Gathers facts as they come, so that a probe that fails or hangs costs only its own. */
export class Fingerprinter {
  private readonly parts: FingerprinterParts;
  private readonly watched: Watched[];
  private engine = ENGINE_NOT_SEEN;
  private isStopped = false;

  constructor(parts: FingerprinterParts) {
    this.parts = parts;
    this.watched = Object.entries(parts.probes).map(([name, probe]) => ({
      name,
      probe,
      lastSeen: {},
      isKnown: false,
      warnings: [],
    }));
  }

  current(): Fingerprint {
    const found = this.watched.map(({ probe, lastSeen, isKnown }) =>
      isKnown ? lastSeen : { ...lastSeen, unknown: probe.covers },
    );
    const host = found.find((part) => part.platform)?.platform;
    const { platform: engine = host } = this.engine;
    // The engine decides which images run: Raspberry Pi OS has a 32-bit one on a 64-bit kernel. Only the host knows
    // the variant.
    const platform = host?.os === engine?.os && host?.arch === engine?.arch ? host : engine;
    return { ...merge([...found, this.engine]), platform };
  }

  /** Resolves when each has answered, failed or run out of time. */
  async probe(which: 'all' | 'cheap' = 'all'): Promise<void> {
    const due = this.watched.filter(({ probe }) => which === 'all' || probe.isCheap);
    await Promise.all(due.map((watched) => this.start(watched)));
  }

  noteEngine(status: EngineStatus): void {
    const before = this.engine;
    this.engine = engineFingerprint(status, before);
    if (!sameContent(before, this.engine)) this.parts.onChange();
  }

  stop(): void {
    this.isStopped = true;
    for (const { cancelDeadline } of this.watched) cancelDeadline?.();
  }

  private start(watched: Watched): Promise<void> | undefined {
    if (this.isStopped) return undefined;
    // The run under way may have begun before the change that this one is for.
    watched.isDueAgain = watched.run !== undefined;
    watched.run ??= new Promise((resolve) => {
      const fail = (cause: string): void =>
        this.note(watched, undefined, [`the ${watched.name} probe failed, so its facts are unknown: ${cause}`]);
      watched.cancelDeadline = this.parts.clock.after(PROBE_TIMEOUT_MS, () => {
        fail(`no answer within ${formatDuration(PROBE_TIMEOUT_MS)}`);
        resolve();
      });
      const warnings: string[] = [];
      void watched.probe
        .find((message) => warnings.push(message))
        .then(
          (found) => this.note(watched, found, warnings),
          (error: unknown) => fail(messageOf(error)),
        )
        .finally(() => {
          watched.cancelDeadline?.();
          watched.run = undefined;
          resolve(watched.isDueAgain ? this.start(watched) : undefined);
        });
    });
    return watched.run;
  }

  private note(watched: Watched, found: Fingerprint | undefined, warnings: string[]): void {
    if (this.isStopped) return;
    const told = new Set(watched.warnings);
    for (const message of warnings) if (!told.has(message)) this.parts.warn(message, watched.name);
    const isSame = found ? watched.isKnown && sameContent(found, watched.lastSeen) : !watched.isKnown;
    watched.warnings = warnings;
    watched.isKnown = found !== undefined;
    watched.lastSeen = found ?? watched.lastSeen;
    if (!isSame) this.parts.onChange();
  }
}
