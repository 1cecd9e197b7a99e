import { type CsiFact, MAX_PROBLEM_LENGTH } from '../../../shared/model/csi.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import type { Cancel } from '../../../shared/util/clock.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import type { CsiPluginConfig } from '../../config/schema.ts';
import type { HostContext } from '../context.ts';
import { askTraits, probe } from './capabilities.ts';

export const ASK_TIMEOUT_MS = 10_000;
const PROBE_EVERY_MS = 10_000;
const UNHEALTHY_PROBE_EVERY_MS = 2000;

/** Probes one plugin's health at intervals. It is replaced when the plugin's entry in the config file changes. */
export class HealthMonitor {
  /**
   * The plugin is reported from the start, because a node that omitted it even briefly would have its tasks evicted.
   */
  fact: CsiFact = { healthy: false, problem: "it hasn't answered yet" };
  readonly config: CsiPluginConfig;
  private readonly name: string;
  private readonly context: Pick<HostContext, 'clock' | 'log' | 'factsChanged'>;
  private readonly stopping = new AbortController();
  private cancel: Cancel | undefined;

  constructor(name: string, config: CsiPluginConfig, context: HealthMonitor['context']) {
    this.name = name;
    this.config = config;
    this.context = context;
    void this.check();
  }

  stop(): void {
    this.stopping.abort();
    this.cancel?.();
  }

  private async check(): Promise<void> {
    const { name, config, fact: before } = this;
    const { clock, log, factsChanged } = this.context;
    const { signal } = this.stopping;
    const endpoint = { name, config, signal, timeoutMs: ASK_TIMEOUT_MS };
    try {
      await probe(endpoint);
      // NodeGetInfo may cost a request to a cloud provider's API, so it is called only when the plugin has just come
      // up.
      if (!before.healthy) this.fact = { healthy: true, maxVolumes: (await askTraits(endpoint)).maxVolumes };
    } catch (error) {
      this.fact = { ...before, healthy: false, problem: messageOf(error).slice(0, MAX_PROBLEM_LENGTH) };
    }
    if (signal.aborted) return;
    const { healthy, problem } = this.fact;
    this.cancel = clock.after(healthy ? PROBE_EVERY_MS : UNHEALTHY_PROBE_EVERY_MS, () => void this.check());
    if (sameContent(before, this.fact)) return;
    if (problem) log.warn({ plugin: name }, problem);
    else log.info({ plugin: name }, 'the CSI plugin is ready');
    factsChanged();
  }
}
