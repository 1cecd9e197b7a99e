// The part of the fingerprint that describes the Docker engine.
import type { Fingerprint } from '../../shared/model/node.ts';
import type { EngineFacts, EngineStatus } from '../docker/engine.ts';
import { genericFacts } from './generic-resources.ts';
import { knownFacts, numbersOf, sortedSet, truncate } from './probe.ts';
import { platformOf } from './system.ts';

/** The platform is unknown too until the engine answers, because a 64-bit kernel may run a 32-bit engine. */
export const ENGINE_NOT_SEEN: Fingerprint = {
  unknown: ['attributes.engine.', 'drivers', 'engineLabels', 'genericResources', 'platform', 'plugins'],
};

function names(all: string[] = []): string[] {
  return sortedSet(all.map(truncate));
}

function seen(facts: EngineFacts): Fingerprint {
  const { version, labels, os, arch, plugins, runtimes, insecureRegistries, mirrors, lans } = facts;
  return {
    engine: { reachable: true, insecureRegistries: names(insecureRegistries), mirrors: mirrors?.map(truncate) ?? [] },
    engineLabels: Object.fromEntries(Object.entries(labels).map(([key, value]) => [truncate(key), truncate(value)])),
    attributes: knownFacts({ 'engine.version': numbersOf(version) }),
    platform: platformOf(os, arch),
    drivers: Object.fromEntries(
      ['docker', ...names(runtimes)].map((name) => [name, { detected: true, healthy: true }]),
    ),
    plugins: { volume: names(plugins?.volume), network: names(plugins?.network), log: names(plugins?.log) },
    ...(lans && { lans }),
    ...(facts.genericResources && genericFacts(facts.genericResources)),
  };
}

/** During an outage the facts in `before` are kept, so that constraints on them don't start to fail. */
export function engineFingerprint(status: EngineStatus, before: Fingerprint): Fingerprint {
  if (status.reachable) return seen(status.facts);
  return {
    ...before,
    engine: { ...before.engine, reachable: false, error: truncate(status.error) },
    drivers: { ...before.drivers, docker: { detected: before.drivers?.docker?.detected ?? false, healthy: false } },
  };
}
