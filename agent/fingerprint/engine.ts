import type { Fingerprint } from '../../shared/model/node.ts';
import type { EngineStatus } from '../runtime/engine.ts';
import { platformOf } from './platform.ts';
import { cut, knownFacts, numbersOf } from './probe.ts';

/** An outage keeps the facts from `before`, so that it doesn't make constraints on them fail. */
export function engineFingerprint(status: EngineStatus, before: Fingerprint): Fingerprint {
  if (!status.reachable) return { ...before, engine: { reachable: false, error: cut(status.error) } };
  const { version, labels, os, arch } = status.facts;
  return {
    engine: { reachable: true },
    engineLabels: Object.fromEntries(Object.entries(labels).map(([key, value]) => [cut(key), cut(value)])),
    attributes: knownFacts({ 'engine.version': numbersOf(version) }),
    platform: platformOf(os, arch),
  };
}
