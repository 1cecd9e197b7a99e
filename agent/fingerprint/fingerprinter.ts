import type { Fingerprint } from '../../shared/model/node.ts';
import { sameContent } from '../../shared/util/canonical.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { formatDuration } from '../../shared/util/quantity.ts';
import type { EngineStatus } from '../docker/engine.ts';
import { ENGINE_NOT_SEEN, engineFingerprint } from './engine.ts';
import { mergeGenericFacts } from './generic-resources.ts';
import { type Probe, sortedSet } from './probe.ts';

export const PROBE_TIMEOUT_MS = 10_000;

export interface FingerprinterParts {
  probes: Record<string, Probe>;
  clock: Clock;
  warn(message: string, probe: string): void;
  onChange(): void;
}

interface ProbeState {
  name: string;
  probe: Probe;
  lastSeen: Fingerprint;
  isKnown: boolean;
  warnings: string[];
  /** Set until the probe returns, so that a hung probe is never started twice. The promise resolves by the deadline. */
  run?: Promise<void> | undefined;
  isDueAgain?: boolean;
  cancelDeadline?: Cancel;
}

/** If two devices have the same id, the later one wins. The config file's devices come last. */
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

/**
 * Runs the probes and combines their facts into the node's fingerprint. Each probe has its own deadline, so one that
 * fails or hangs makes only its own facts unknown.
 */
export class Fingerprinter {
  private readonly parts: FingerprinterParts;
  private readonly states: ProbeState[];
  private engine = ENGINE_NOT_SEEN;
  private isStopped = false;

  constructor(parts: FingerprinterParts) {
    this.parts = parts;
    this.states = Object.entries(parts.probes).map(([name, probe]) => ({
      name,
      probe,
      lastSeen: {},
      isKnown: false,
      warnings: [],
    }));
  }

  current(): Fingerprint {
    const found = this.states.map(({ probe, lastSeen, isKnown }) =>
      isKnown ? lastSeen : { ...lastSeen, unknown: probe.covers },
    );
    const host = found.find((part) => part.platform)?.platform;
    const { platform: engine = host } = this.engine;
    // The engine's platform decides which images run: Raspberry Pi OS has a 32-bit engine on a 64-bit kernel. If the
    // two agree, the host's is used, because only the host knows the CPU variant.
    const platform = host?.os === engine?.os && host?.arch === engine?.arch ? host : engine;
    // A generic resource in the config file overrides the engine's of the same kind.
    const generic = mergeGenericFacts([this.engine, ...found]);
    return { ...merge([...found, this.engine]), namedResources: undefined, ...generic, platform };
  }

  /** Runs the probes, and resolves when each has answered, failed or timed out. */
  async probe(which: 'all' | 'cheap' = 'all'): Promise<void> {
    const due = this.states.filter(({ probe }) => which === 'all' || probe.isCheap);
    await Promise.all(due.map((state) => this.start(state)));
  }

  noteEngine(status: EngineStatus): void {
    const before = this.engine;
    this.engine = engineFingerprint(status, before);
    if (!sameContent(before, this.engine)) this.parts.onChange();
  }

  stop(): void {
    this.isStopped = true;
    for (const { cancelDeadline } of this.states) cancelDeadline?.();
  }

  private start(state: ProbeState): Promise<void> | undefined {
    if (this.isStopped) return undefined;
    // A run in progress may have begun before the change that caused this call, so run the probe again after it.
    state.isDueAgain = state.run !== undefined;
    state.run ??= new Promise((resolve) => {
      const fail = (cause: string): void =>
        this.record(state, undefined, [`the ${state.name} probe failed, so its facts are unknown: ${cause}`]);
      state.cancelDeadline = this.parts.clock.after(PROBE_TIMEOUT_MS, () => {
        fail(`no answer within ${formatDuration(PROBE_TIMEOUT_MS)}`);
        resolve();
      });
      const warnings: string[] = [];
      void state.probe
        .find((message) => warnings.push(message))
        .then(
          (found) => this.record(state, found, warnings),
          (error: unknown) => fail(messageOf(error)),
        )
        .finally(() => {
          state.cancelDeadline?.();
          state.run = undefined;
          resolve(state.isDueAgain ? this.start(state) : undefined);
        });
    });
    return state.run;
  }

  private record(state: ProbeState, found: Fingerprint | undefined, warnings: string[]): void {
    if (this.isStopped) return;
    const logged = new Set(state.warnings);
    for (const message of warnings) if (!logged.has(message)) this.parts.warn(message, state.name);
    const isSame = found ? state.isKnown && sameContent(found, state.lastSeen) : !state.isKnown;
    state.warnings = warnings;
    state.isKnown = found !== undefined;
    state.lastSeen = found ?? state.lastSeen;
    if (!isSame) this.parts.onChange();
  }
}
