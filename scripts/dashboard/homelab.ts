import type { Device } from '../../shared/model/node.ts';
import type { Sketch, Stage } from './stage.ts';
import type { Host } from './stand-in.ts';

// A made-up homelab, for the picture in the docs.

const GIB = 1024 ** 3;

const gpu = (model: string, gib: number): Device => ({
  vendor: 'nvidia',
  type: 'gpu',
  model,
  id: 'GPU-0',
  healthy: true,
  attributes: { memory: `${gib}GiB` },
});

const ZIGBEE: Device = {
  vendor: 'itead',
  type: 'serial',
  model: 'Sonoff Zigbee 3.0',
  id: 'zigbee',
  healthy: true,
  paths: ['/dev/ttyUSB0'],
};

/** Each amount is what is used, and then what there is. */
type Row = [
  name: string,
  cpuModel: string,
  cpus: [number, number],
  gib: [number, number],
  device?: Device,
  gpuGib?: number,
];

const ROWS: Row[] = [
  ['atlas', 'Intel Core i5-12500T', [2.3, 12], [11.2, 32]],
  ['forge', 'AMD Ryzen 9 7950X', [13.6, 32], [31, 64], gpu('GeForce RTX 4090', 24), 17.8],
  ['nas', 'Intel Xeon E-2324G', [1.4, 4], [21, 32], gpu('Quadro P2000', 5), 1.3],
  ['nuc', 'Intel N100', [1.1, 4], [6.4, 16]],
  ['pi-attic', 'Cortex-A76', [0.6, 4], [2.1, 8], ZIGBEE],
  ['pi-garage', 'Cortex-A72', [0.3, 4], [0.9, 4]],
];

function hostOf([name, model, [cpus, totalCpus], [gib, totalGib], device, gpuGib]: Row, index: number): Host {
  return {
    name,
    address: `192.168.1.${10 + index}`,
    labels: { room: name.split('-')[1] ?? 'rack' },
    fingerprint: {
      cpus: totalCpus,
      memoryBytes: totalGib * GIB,
      platform: { os: 'linux', arch: name.startsWith('pi') ? 'arm64' : 'amd64' },
      attributes: { 'cpu.model': model, 'os.name': 'debian', 'os.version': '13', 'engine.version': '28.5.1' },
      devices: device ? [device] : [],
    },
    usage: {
      ...{ cpus, totalCpus, memoryBytes: gib * GIB, totalMemoryBytes: totalGib * GIB },
      devices: gpuGib ? [{ id: 'GPU-0', memoryBytes: gpuGib * GIB }] : [],
    },
    log: ['starting', 'listening on :8080', 'GET /health 200 2ms'],
  };
}

function app(image: string, cpus: number, gib: number, node?: string, more: Partial<Sketch> = {}): Sketch {
  const constraints = [node ? `node.hostname == ${node}` : 'node.labels.room == rack'];
  return { image, reservations: { cpus, memoryBytes: gib * GIB }, placement: { constraints }, ...more };
}

const onGpu = (gib: number): Partial<Sketch> => ({
  deviceRequests: [{ name: 'gpu', count: 1, memoryBytes: gib * GIB }],
});

export async function setUpHomelab(stage: Stage): Promise<void> {
  const hosts = ROWS.map(hostOf);
  await stage.join(hosts.slice(0, 1), 'manager');
  await stage.join(hosts.slice(1));
  const ai = {
    ollama: app('ollama/ollama:0.12', 12, 32, 'forge', onGpu(20)),
    chat: app('open-webui:0.6', 2, 4, 'forge'),
  };
  await stage.deploy('ai', ai);
  await stage.deploy('media', {
    jellyfin: app('jellyfin/jellyfin:10.11', 1, 6, 'nas', onGpu(2)),
    sonarr: app('linuxserver/sonarr:4', 0.25, 1, 'nas'),
  });
  await stage.deploy('photos', {
    server: app('immich-server:v2.1', 2, 6, 'atlas'),
    db: app('postgres:17', 1, 8, 'nas'),
    ml: app('immich-machine-learning:v2.1', 4, 8, 'forge', onGpu(2)),
  });
  await stage.deploy('home', {
    assistant: app('home-assistant:2026.11', 1, 2, 'pi-attic'),
    zigbee: app('zigbee2mqtt:2.6', 0.25, 0.5, 'pi-attic', { deviceRequests: [{ name: 'serial', count: 1 }] }),
    mqtt: app('eclipse-mosquitto:2', 0.25, 0.25, 'nuc'),
    camera: app('go2rtc:crashing', 0.5, 0.5, 'pi-garage'),
  });
  await stage.deploy('net', {
    traefik: app('traefik:v3.5', 0.5, 0.5, 'atlas'),
    pihole: app('pihole/pihole:2026.10', 0.25, 0.5, 'pi-garage'),
  });
  await stage.deploy('mon', {
    grafana: app('grafana/grafana:12.2', 0.5, 1, 'nuc'),
    prometheus: app('prom/prometheus:v3.7', 1, 6, 'nuc'),
    node: app('prom/node-exporter:v1.10', 0.1, 0.125, undefined, { mode: 'global', placement: {} }),
  });
  await stage.deploy('blog', { web: app('ghost:6.3', 0.25, 1, undefined, { replicas: 4 }) });
  await stage.deploy('ai', { ...ai, whisper: app('faster-whisper:gpu', 1, 2, undefined, onGpu(6)) });
}
