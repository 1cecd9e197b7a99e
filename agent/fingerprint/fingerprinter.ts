import { messageOf } from '../../shared/errors.ts';
import type { Log } from '../../shared/log.ts';
import type { Fingerprint } from '../../shared/model/node.ts';
import type { EngineStatus } from '../runtime/engine.ts';
import { engineFingerprint } from './engine.ts';
import type { Probe } from './probe.ts';

function merge(a: Fingerprint, b: Fingerprint): Fingerprint {
  return { ...a, ...b, attributes: { ...a.attributes, ...b.attributes } };
}

/** Gathers facts as they come, so that a probe that fails or hangs costs only its own. */
export class Fingerprinter {
  private host: Fingerprint = {};
  private engine: Fingerprint = {};
  private readonly onChange: () => void;

  constructor(onChange: () => void) {
    this.onChange = onChange;
  }

  current(): Fingerprint {
    const { platform: host } = this.host;
    const { platform: engine = host } = this.engine;
    // The engine decides which images run: Raspberry Pi OS has a 32-bit one on a 64-bit kernel. Only the host knows
    // the variant.
    const platform = host?.os === engine?.os && host?.arch === engine?.arch ? host : engine;
    return { ...merge(this.host, this.engine), platform };
  }

  async probe(probes: Record<string, Probe>, log: Log): Promise<void> {
    await Promise.all(
      Object.entries(probes).map(async ([name, probe]) => {
        try {
          const found = await probe();
          this.host = merge(this.host, found);
          this.onChange();
        } catch (error) {
          log.warn({ probe: name }, `a probe failed, so its facts are unknown: ${messageOf(error)}`);
        }
      }),
    );
  }

  noteEngine(status: EngineStatus): void {
    this.engine = engineFingerprint(status, this.engine);
    this.onChange();
  }
}
