import { expect, test } from 'vitest';
import { z } from 'zod';
import { service } from '../../../cli/compose/schema/service.ts';
import { historyTable } from '../../../cli/output/history.ts';
import { planLines } from '../../../cli/output/placement.ts';
import { composeName, composeValue } from '../../../shared/model/compose-names.ts';
import { ImageSource } from '../../../shared/model/image.ts';
import { ContainerSpec, ServiceSpec, TaskSpec } from '../../../shared/model/spec.ts';

function leavesOf(schema, path) {
  const inner = schema instanceof z.ZodOptional ? schema.unwrap() : schema;
  if (!(inner instanceof z.ZodObject)) return [path.join('.')];
  return Object.entries(inner.shape).flatMap(([key, field]) => leavesOf(field, [...path, key]));
}

test('every field of a service is shown as a key that the Compose reader takes, or in words if it has none', () => {
  const parts = [
    ServiceSpec.omit({ name: true, task: true }),
    TaskSpec.omit({ container: true }),
    // These two are sent with a deploy, and are in no stored spec.
    ContainerSpec.omit({ files: true }).extend({ imageSource: ImageSource.omit({ localId: true, sourceHash: true }) }),
  ];
  const names = parts.flatMap((part) => leavesOf(part, [])).map(composeName);
  const isKey = (name) => name.split('.').reduce((at, key) => at?.properties?.[key], service.schema) !== undefined;
  expect(names.filter((name) => !isKey(name))).toEqual([
    'image platforms',
    "the node with the project's folder",
    'volumes that are not sticky',
    'sticky',
    'mounts with multi_writer',
    'GPUs of any driver',
    'image digest',
    'image_source.repin',
    'gpus or x-berth.devices',
  ]);
});

test.each([
  ['environment.timeoutMs', 'environment.timeoutMs'],
  ['settings.sysctls.net.ipv4.someKey', 'sysctls.net.ipv4.someKey'],
  ['binds../conf/App.ini', 'volumes../conf/App.ini'],
  ['healthcheck.startPeriodMs', 'healthcheck.start_period'],
])('%s is shown as %s', (field, name) => {
  expect(composeName(field)).toBe(name);
});

test.each([
  ['stopGraceMs', '90000', '90s'],
  ['updateConfig.delayMs', '1500', '1500ms'],
  ['limits.memoryBytes', '1610612736', '1.5GiB'],
  ['limits.memoryBytes', '1610612737', '1610612737'],
  ['replicas', '3', '3'],
  ['deviceRequests', '[{"memoryBytes":1024,"name":"gpu"}]', '[{"memory":"1KiB","name":"gpu"}]'],
])('a %s of %s is shown as %s', (field, value, shown) => {
  expect(composeValue(field, value)).toBe(shown);
});

test("plan and history print Compose's names", () => {
  const changes = [{ field: 'limits.memoryBytes', from: 'none', to: '1048576' }, { field: 'settings.capAdd' }];
  const planned = { name: 'web', action: 'update', changes, placed: {}, start: {}, stop: {}, pending: 0 };
  expect(planLines({ services: [planned] }).slice(1, 3)).toEqual([
    '  change  deploy.resources.limits.memory: none -> 1MiB',
    '  change  cap_add',
  ]);
  const services = [
    { name: 'web', action: 'update', image: 'app', imageDigest: null, changes: ['mounts', 'stopGraceMs'] },
  ];
  expect(historyTable([{ revision: 2, time: '', services }])[1]).toContain('web: volumes, stop_grace_period');
});
