import type { ContainerSpec } from '../../../shared/model/spec.ts';
import { snapshot, standby } from './copies.ts';
import { berthRequests, composeRequests, devices, genericResources } from './devices.ts';
import type { Row } from './draft.ts';
import type { Field } from './field.ts';
import { IMAGE_ROWS } from './image.ts';
import { dependsOn, healthcheck, milliseconds, restart, restartPolicy } from './lifecycle.ts';
import { autoUpdate, mode, needsSchedule, replicas, rollbackConfig, schedule, together, updateConfig } from './mode.ts';
import { sticky, tmpfs, volumes } from './mounts.ts';
import { ipc, networkMode, pid, volumesFrom } from './namespaces.ts';
import { NETWORK_ROWS } from './network.ts';
import { PLACEMENT_ROWS, platformOf } from './placement.ts';
import { SECRET_ROWS } from './secrets.ts';
import { CONTAINER_ROWS } from './settings.ts';

function sets<Key extends keyof ContainerSpec>(key: Key, value: (field: Field) => ContainerSpec[Key]): Row {
  return (field, { container }) => {
    container[key] = value(field);
  };
}

const MIN_MEMORY_LIMIT_BYTES = 6 * 1024 * 1024;

/** To Docker, 0 and -1 mean no limit. */
function amount(group: 'limits' | 'reservations', key: 'cpus' | 'memoryBytes' | 'pids'): Row {
  return (field, { container, warn }) => {
    if (key === 'memoryBytes' && group === 'limits' && field.number > 0 && field.number < MIN_MEMORY_LIMIT_BYTES)
      warn(field, 'Docker refuses a memory limit below 6m; a number with no unit counts bytes');
    if (field.number > 0) container[group] = { ...container[group], [key]: field.number };
  };
}

const environment: Row = (field, { container }) => {
  for (const [name, value] of field.entries) {
    if (value.node.data !== null && /^$|[=\0]/.test(name))
      value.node.failAtKey('a variable\'s name is empty or has "="');
    if (value.text.includes('\0')) value.node.fail("a variable's value can't hold a NUL character");
  }
  container.environment = field.dictionary;
};

const labels: Row = (field, { container }) => {
  for (const [name, value] of field.entries) {
    if (name.startsWith('berth.')) value.node.failAtKey('labels that start with "berth." are set by Berth alone');
  }
  container.labels = field.dictionary;
};

function logging(field: Field): ContainerSpec['logging'] {
  const [driver, options] = [field.get('driver')?.text, field.get('options')?.dictionary];
  return driver || options ? { driver, options } : undefined;
}

const BEFORE_SETTINGS: Record<string, Row> = {
  ...IMAGE_ROWS,
  command: sets('command', (field) => field.texts),
  entrypoint: sets('entrypoint', (field) => field.texts),
  environment,
  labels,
  volumes,
  tmpfs,
  ...SECRET_ROWS,
  network_mode: networkMode,
  ...NETWORK_ROWS,
  pid,
  ipc,
  volumes_from: volumesFrom,
  restart,
  'deploy.restart_policy': restartPolicy,
  healthcheck,
  stop_signal: sets('stopSignal', (field) => field.text),
  stop_grace_period: sets('stopGraceMs', milliseconds),
  // The loader has already applied `profiles`.
  profiles: () => {},
  'deploy.mode': mode,
  'x-berth.schedule': schedule,
  'x-berth.timezone': needsSchedule,
  'x-berth.overlap': needsSchedule,
  'deploy.update_config': updateConfig,
  'deploy.rollback_config': rollbackConfig,
  'deploy.replicas': replicas,
  scale: replicas,
  'deploy.labels': (field, { spec }) => {
    spec.labels = field.dictionary;
  },
};

const AFTER_SETTINGS: Record<string, Row> = {
  isolation: (field, { warn }) => {
    if (field.text !== 'default') warn(field, 'isolation is not applied: it is for Windows containers');
  },
  // `attach` says whether `docker compose up` prints the service's log, and a deploy prints no logs.
  attach: () => {},
  ...PLACEMENT_ROWS,
  'x-berth.together': together,
  'x-berth.auto_update': autoUpdate,
  'x-berth.snapshot': snapshot,
  'x-berth.standby': standby,
  'x-berth.sticky': sticky,
  depends_on: dependsOn,
  'deploy.resources.limits.cpus': amount('limits', 'cpus'),
  'deploy.resources.limits.memory': amount('limits', 'memoryBytes'),
  'deploy.resources.limits.pids': amount('limits', 'pids'),
  'deploy.resources.reservations.cpus': amount('reservations', 'cpus'),
  'deploy.resources.reservations.memory': amount('reservations', 'memoryBytes'),
  cpus: amount('limits', 'cpus'),
  mem_limit: amount('limits', 'memoryBytes'),
  pids_limit: amount('limits', 'pids'),
  mem_reservation: amount('reservations', 'memoryBytes'),
  'deploy.resources.reservations.generic_resources': genericResources,
  'deploy.resources.reservations.devices': composeRequests([]),
  gpus: composeRequests(['gpu']),
  'x-berth.devices': berthRequests,
  devices,
  platform: sets('platform', platformOf),
  runtime: sets('runtime', (field) => field.text),
  logging: sets('logging', logging),
};

for (const key of Object.keys(CONTAINER_ROWS)) {
  if (key in BEFORE_SETTINGS || key in AFTER_SETTINGS)
    throw new Error(
      `${key} has a row in shared/model/settings.ts, so remove its hand-written row, which cli/compose/translate/table.ts lists`,
    );
}

/**
 * The service keys that Berth applies, in the order in which they are applied. A row runs if its key is present. Any
 * key that no row reads gets a warning. A key that only configures the container needs no row here: add it to
 * shared/model/settings.ts.
 */
export const ROWS: Record<string, Row> = { ...BEFORE_SETTINGS, ...CONTAINER_ROWS, ...AFTER_SETTINGS };
