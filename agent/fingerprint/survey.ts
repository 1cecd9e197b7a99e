import { hostname } from 'node:os';
import type { Fingerprint } from '../../shared/model/node.ts';
import { systemClock } from '../../shared/util/clock.ts';
import { messageOf } from '../../shared/util/errors.ts';
import { VERSION } from '../../shared/util/version.ts';
import type { ConfigFile } from '../config/config-file.ts';
import { describeOnce } from '../docker/facts.ts';
import { Fingerprinter } from './fingerprinter.ts';
import { hostProbes, thisHost } from './probes.ts';

/** A node as `plan --nodes` reads one. */
export interface SurveyedNode {
  name: string;
  hostname: string;
  agentVersion: string;
  datacenter?: string | undefined;
  class?: string | undefined;
  labels: Record<string, string>;
  fingerprint: Fingerprint;
}

/** Probes this host and its engine once. */
export async function survey(config: ConfigFile, warn: (message: string) => void): Promise<SurveyedNode> {
  const probes = hostProbes(thisHost(), () => config.current);
  const fingerprinter = new Fingerprinter({ probes, clock: systemClock, warn, onChange: () => undefined });
  const described = describeOnce(systemClock).then(
    (facts) => fingerprinter.noteEngine({ reachable: true, facts }),
    (error: unknown) => fingerprinter.noteEngine({ reachable: false, error: messageOf(error) }),
  );
  await Promise.all([fingerprinter.probe(), described]);
  fingerprinter.stop();
  const { datacenter, class: nodeClass, labels = {} } = config.current;
  return {
    name: hostname(),
    hostname: hostname(),
    agentVersion: VERSION,
    datacenter,
    class: nodeClass,
    labels,
    fingerprint: fingerprinter.current(),
  };
}
