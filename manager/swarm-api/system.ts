import { machine, release } from 'node:os';
import { readArchitecture } from '../../shared/model/platform.ts';
import { VERSION } from '../../shared/util/version.ts';
import { planOf } from '../core/network/addresses.ts';
import { type ClusterSnapshot, metaOf } from './collection.ts';
import { hasContainer, phaseOf } from './container-status.ts';
import { int64, timeOf } from './encoding.ts';
import { runsOn } from './nodes.ts';

/** The answers are the same in every version: these reads have only gained fields since Swarm came. */
export const API_VERSION = '1.52';
export const MIN_API_VERSION = '1.24';

export const HEADERS = {
  'Api-Version': API_VERSION,
  'Docker-Experimental': 'false',
  Ostype: 'linux',
  Server: `Berth/${VERSION} (linux)`,
  Swarm: 'active/manager',
};

export function versionOf(): object {
  const facts = {
    ApiVersion: API_VERSION,
    MinAPIVersion: MIN_API_VERSION,
    Os: 'linux',
    Arch: readArchitecture(machine()).arch,
    KernelVersion: release(),
  };
  const Components = [{ Name: 'Berth', Version: VERSION, Details: facts }];
  return { Platform: { Name: 'Berth' }, Components, Version: VERSION, ...facts };
}

/** The answer to `/swarm`, without Swarm's join tokens. */
export function swarmOf(cluster: ClusterSnapshot): object {
  const { range, nodePrefix, port } = planOf(cluster.state);
  const unused = { Orchestration: {}, Raft: {}, Dispatcher: {}, CAConfig: {}, TaskDefaults: {} };
  return {
    ...metaOf(cluster, cluster.state.cluster.id),
    Spec: { Name: 'default', Labels: {}, ...unused, EncryptionConfig: { AutoLockManagers: false } },
    RootRotationInProgress: false,
    DefaultAddrPool: [range],
    SubnetSize: nodePrefix,
    DataPathPort: port,
  };
}

export function infoOf(cluster: ClusterSnapshot): object {
  const { state, managers, hostname, nowMs } = cluster;
  const nodes = [...state.nodes.values()];
  const self = nodes.find((node) => node.hostname === hostname);
  const containers = [...state.tasks.values()].filter(hasContainer);
  const running = containers.filter((task) => phaseOf(task, state.nodes.get(task.nodeId)).status === 'running').length;
  const { cpus = 0, memoryBytes = 0 } = self?.fingerprint ?? {};
  return {
    ID: state.cluster.id,
    Name: hostname,
    Containers: containers.length,
    ContainersRunning: running,
    ContainersStopped: containers.length - running,
    ServerVersion: VERSION,
    OperatingSystem: 'Berth',
    OSType: 'linux',
    Architecture: machine(),
    KernelVersion: release(),
    NCPU: int64(cpus),
    MemTotal: int64(memoryBytes),
    SystemTime: timeOf(nowMs),
    Labels: [],
    Swarm: {
      NodeID: self?.id ?? '',
      NodeAddr: self?.address ?? '',
      LocalNodeState: 'active',
      ControlAvailable: true,
      Error: '',
      RemoteManagers: managers.map((manager) => ({
        NodeID: nodes.find((node) => runsOn(manager, node))?.id ?? '',
        Addr: manager.addresses[0],
      })),
      Nodes: nodes.length,
      Managers: managers.length,
      Cluster: swarmOf(cluster),
    },
    // Without a warning here, the docker command would invent its own from the engine's facts that this answer lacks.
    Warnings: [
      "This is Berth's read-only copy of Docker's API. It has the whole cluster's containers, and no images or volumes.",
    ],
  };
}
