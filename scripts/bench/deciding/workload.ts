import type { NodeFacts } from '../../../shared/model/node.ts';
import type { StackSpec } from '../../../shared/model/spec.ts';

// The cluster that the scale benchmarks measure: nodes that differ from each other, and one stack.

const GiB = 1024 ** 3;
export const SERVICES = 100;
export const TASKS_PER_NODE = 20;
/** The default range has subnets for 960 nodes. */
export const NETWORK_RANGE = '10.0.0.0/8';

export interface BenchNode {
  name: string;
  labels: Record<string, string>;
  facts: NodeFacts;
}

export function benchNode(index: number): BenchNode {
  const [name, address] = [`n${index}`, `172.16.${index >> 8}.${index & 255}`];
  return {
    name,
    labels: { zone: `z${index % 5}`, rack: `r${index % 100}`, disk: index % 3 === 0 ? 'hdd' : 'ssd' },
    facts: {
      hostname: name,
      address,
      fingerprint: {
        platform: { os: 'linux', arch: 'amd64' },
        cpus: 8 + (index % 7) * 4,
        memoryBytes: (16 + (index % 11) * 8) * GiB,
        attributes: { 'kernel.version': `${5 + (index % 2)}.${index % 13}.0` },
        engineLabels: {},
        drivers: { docker: { detected: true, healthy: true } },
        networks: ['bridge'],
        clusterNetwork: { address, mtu: 1500, routes: ['172.16.0.0/16'] },
      },
    },
  };
}

/** Every service has constraints, reservations and a spread preference. */
export function benchStack(nodeCount: number, isNetworked: boolean): StackSpec {
  return {
    name: 'bench',
    keep: [],
    services: Array.from({ length: SERVICES }, (_, index) => ({
      name: `s${index}`,
      mode: 'replicated',
      replicas: Math.round((nodeCount * TASKS_PER_NODE) / SERVICES),
      task: {
        container: {
          image: 'box:1',
          reservations: { cpus: (1 + (index % 4)) / 10, memoryBytes: (1 + (index % 4)) * (GiB / 4) },
          ...(isNetworked && { networks: [{ name: 'bench_default', aliases: [`s${index}`] }] }),
        },
        placement: {
          constraints: [
            `node.labels.rack != r${index}`,
            index % 2 ? 'node.labels.disk == ssd' : 'node.attr.kernel.version version >= 5.4',
          ],
          spreadOver: ['node.labels.zone'],
        },
      },
    })),
  };
}
