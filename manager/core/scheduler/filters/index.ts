import type { Filter } from '../filter.ts';
import { addresses } from './addresses.ts';
import { agentVersion } from './agent-version.ts';
import { awayFrom } from './away-from.ts';
import { constraints } from './constraints.ts';
import { csi } from './csi.ts';
import { data } from './data.ts';
import { devicePaths } from './device-paths.ts';
import { devices } from './devices.ts';
import { distinctHosts } from './distinct-hosts.ts';
import { distinctProperty } from './distinct-property.ts';
import { driver } from './driver.ts';
import { engineVersion } from './engine-version.ts';
import { hostPorts } from './host-ports.ts';
import { hostVolumes } from './host-volumes.ts';
import { maxReplicas } from './max-replicas.ts';
import { namedResources } from './named-resources.ts';
import { near } from './near.ts';
import { network } from './network.ts';
import { platform } from './platform.ts';
import { plugins } from './plugins.ts';
import { pools } from './pools.ts';
import { ready } from './ready.ts';
import { resources } from './resources.ts';
import { runtime } from './runtime.ts';
import { swarmSocket } from './swarm-socket.ts';
import { templates } from './templates.ts';
import { together } from './together.ts';

/**
 * Every filter. To add one, write its file in this folder and list it here. The order matters: a pending task's reason
 * counts each node under the first filter that refuses it.
 */
export const FILTERS: readonly Filter[] = [
  ready,
  driver,
  agentVersion,
  engineVersion,
  runtime,
  resources,
  namedResources,
  plugins,
  constraints,
  platform,
  hostPorts,
  maxReplicas,
  hostVolumes,
  swarmSocket,
  csi,
  network,
  addresses,
  pools,
  devices,
  devicePaths,
  distinctHosts,
  distinctProperty,
  near,
  awayFrom,
  templates,
  data,
  together,
];
