import { ManagerClient } from '../../shared/host/client.ts';
import type { Credential } from '../../shared/token.ts';
import { openCni } from '../cni/index.ts';
import { openCsi } from '../csi/index.ts';
import { openDoctor } from '../doctor/index.ts';
import { openFiles } from '../files/index.ts';
import { openImages } from '../images/index.ts';
import { openNetwork } from '../network/index.ts';
import { DockerSession } from '../runtime/docker/session.ts';
import { EngineError, type EngineSession } from '../runtime/engine.ts';
import { openSwarmLinks } from '../swarm/index.ts';
import { openUsage } from '../usage/index.ts';
import { openVolumes } from '../volumes/index.ts';
import type { HostContext } from './context.ts';
import type { Facility } from './facility.ts';

const OPENERS = [
  openImages,
  openFiles,
  openVolumes,
  openCsi,
  openSwarmLinks,
  openCni,
  openNetwork,
  openDoctor,
  openUsage,
];

/** What only a running agent knows. */
export interface Membership extends Pick<HostContext, 'owner' | 'nodeId' | 'factsChanged' | 'reportsChanged'> {
  session(): EngineSession | undefined;
  credential(): Credential;
}

export type Host = Pick<HostContext, 'folder' | 'state' | 'clock' | 'log' | 'config'>;

/** The facilities of a real host. */
export async function hostFacilities(host: Host, { session, credential, ...member }: Membership): Promise<Facility[]> {
  const client = new ManagerClient(credential);
  const context: HostContext = {
    ...host,
    ...member,
    docker() {
      const current = session();
      if (current instanceof DockerSession) return current.api;
      throw new EngineError('transient', "the Docker engine can't be reached");
    },
    manager: () => client,
  };
  return [...(await Promise.all(OPENERS.map((open) => open(context)))), { stop: async () => client.close() }];
}
