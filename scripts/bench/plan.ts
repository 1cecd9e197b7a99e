import { planOffline } from '../../manager/index.ts';
import type { StackSpec } from '../../shared/model/spec.ts';

// Times an offline plan of 100 services on unlike nodes, each with constraints, reservations and a spread preference.

const GiB = 1024 ** 3;
const [nodeCount = 5000, replicas = 1000] = process.argv.slice(2).map(Number);

const nodes = Array.from({ length: nodeCount }, (_, index) => ({
  name: `n${index}`,
  labels: { zone: `z${index % 5}`, rack: `r${index % 100}`, disk: index % 3 === 0 ? 'hdd' : 'ssd' },
  fingerprint: {
    cpus: 8 + (index % 7) * 4,
    memoryBytes: (16 + (index % 11) * 8) * GiB,
    attributes: { 'kernel.version': `${5 + (index % 2)}.${index % 13}.0` },
  },
}));

const stack: StackSpec = {
  name: 'bench',
  keep: [],
  services: Array.from({ length: 100 }, (_, index) => ({
    name: `s${index}`,
    mode: 'replicated',
    replicas,
    task: {
      container: {
        image: 'box',
        reservations: { cpus: 0.1 + (index % 4) / 10, memoryBytes: (1 + (index % 4)) * (GiB / 4) },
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

const startMs = performance.now();
const { services } = await planOffline(stack, nodes);
const seconds = (performance.now() - startMs) / 1000;
const placed = services.flatMap((service) => Object.values(service.placed)).reduce((a, b) => a + b, 0);
console.log(`${placed} of ${100 * replicas} tasks planned on ${nodeCount} nodes in ${seconds.toFixed(2)} s`);
