import type { Fingerprint } from '../../shared/model/node.ts';
import type { EngineFacts, EngineStatus } from '../docker/engine.ts';
import { platformOf } from './platform.ts';
import { cut, knownFacts, numbersOf, sortedSet } from './probe.ts';

/** The platform is among them because a 64-bit kernel may have a 32-bit engine. */
export const ENGINE_NOT_SEEN: Fingerprint = {
  unknown: ['attributes.engine.', 'drivers', 'engineLabels', 'platform', 'plugins'],
};

function names(all: string[] = []): string[] {
  return sortedSet(all.map(cut));
}

function seen(facts: EngineFacts): Fingerprint {
  const { version, labels, os, arch, plugins, runtimes, insecureRegistries, mirrors, lans } = facts;
  return {
    engine: { reachable: true, insecureRegistries: names(insecureRegistries), mirrors: mirrors?.map(cut) ?? [] },
    engineLabels: Object.fromEntries(Object.entries(labels).map(([key, value]) => [cut(key), cut(value)])),
    attributes: knownFacts({ 'engine.version': numbersOf(version) }),
    platform: platformOf(os, arch),
    drivers: Object.fromEntries(
      ['docker', ...names(runtimes)].map((name) => [name, { detected: true, healthy: true }]),
    ),
    plugins: { volume: names(plugins?.volume), network: names(plugins?.network), log: names(plugins?.log) },
    ...(lans && { lans }),
  };
}

/** An outage keeps the facts from `before`, so that it doesn't make constraints on them fail. */
export function engineFingerprint(status: EngineStatus, before: Fingerprint): Fingerprint {
  if (status.reachable) return seen(status.facts);
  return {
    ...before,
    engine: { ...before.engine, reachable: false, error: cut(status.error) },
    drivers: { ...before.drivers, docker: { detected: before.drivers?.docker?.detected ?? false, healthy: false } },
  };
}
