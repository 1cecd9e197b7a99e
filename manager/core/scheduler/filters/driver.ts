import { SINCE } from '../../../../shared/protocol/gates.ts';
import { versionGate } from '../facts.ts';
import { EFFORT, type Filter } from '../filter.ts';

const reportsDrivers = versionGate(SINCE.hostFacts);

/** Refuses a node without a healthy Docker. It is an admission check, so that restarting Docker evicts nothing. */
export const driver: Filter = {
  name: 'driver',
  summary: (nodes) => `Docker not available on ${nodes}`,
  checks: () => [
    {
      kind: 'admission',
      key: 'driver',
      test({ node: { engineLostAtMs, agentVersion, fingerprint } }) {
        const docker = fingerprint.drivers?.docker;
        return (
          engineLostAtMs === undefined && (!reportsDrivers(agentVersion) || Boolean(docker?.detected && docker.healthy))
        );
      },
      explain({ node: { name, fingerprint } }) {
        const state = fingerprint.drivers?.docker?.detected ? 'is unhealthy' : 'was not found';
        const { error } = fingerprint.engine ?? {};
        return {
          message: error ? `Docker can't be reached: ${error}` : `Docker ${state}`,
          fix: { text: `start Docker on ${name}`, effort: EFFORT.host },
        };
      },
    },
  ],
};
