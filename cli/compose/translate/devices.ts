import { parseDeviceConstraint } from '../../../shared/constraints/index.ts';
import {
  type ContainerSpec,
  type DeviceMapping,
  DeviceRequest,
  isComposeGpuRequest,
} from '../../../shared/model/spec.ts';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import { cleanPath } from '../schema/mounts.ts';
import { compareText } from '../tree.ts';
import { canonical, type Row } from './draft.ts';
import type { Field } from './field.ts';
import { constraintsOf } from './placement.ts';

const CDI_NAME = /^[a-z][\w.-]*\/[\w.-]+=[\w.:-]+$/i;
const REQUEST_NAME = /^[^/]+(\/[^/]+(\/.+)?)?$/;

/** The capabilities that make Docker choose its NVIDIA driver when a request names no driver. */
const GPU_CAPABILITIES = ['gpu', 'nvidia', 'compute', 'compat32', 'graphics', 'utility', 'video', 'display'];

function addDevices(container: ContainerSpec, added: DeviceMapping[]): void {
  container.devices = canonical([...(container.devices ?? []), ...added], (device) => device.source);
}

function mappingOf(item: Field): DeviceMapping {
  const [source = '', target = source, permissions = 'rwm'] = ['source', 'target', 'permissions'].map(
    (key) => item.get(key)?.text,
  );
  // The short form splits at the colon in a MIG slice's name, `nvidia.com/gpu=0:1`.
  if (CDI_NAME.test(source)) return { source: /^\d+$/.test(target) ? `${source}:${target}` : source };
  if (!source.startsWith('/')) item.node.fail('expected an absolute path, or a CDI name such as vendor.com/class=name');
  if (!target.startsWith('/')) item.node.fail('the target must be an absolute path');
  if (!/^[rwm]{1,3}$/.test(permissions)) item.node.fail('the permissions are some of r, w and m');
  const granted = [...'rwm'].filter((letter) => permissions.includes(letter)).join('');
  return {
    source: cleanPath(source),
    target: cleanPath(target) === cleanPath(source) ? undefined : cleanPath(target),
    permissions: granted === 'rwm' ? undefined : granted,
  };
}

export const devices: Row = (field, { container }) => addDevices(container, field.items.map(mappingOf));

/**
 * Each `x-berth.devices` request gets its own instances, so repeats are kept. Repeats of Compose's shared requests are
 * dropped.
 */
function addRequests(container: ContainerSpec, added: DeviceRequest[]): void {
  const all = [...(container.deviceRequests ?? []), ...added];
  const own = all.filter(({ shared }) => !shared).sort((a, b) => compareText(canonicalJson(a), canonicalJson(b)));
  const kept = [...own, ...(canonical(all.filter(({ shared }) => shared)) ?? [])];
  container.deviceRequests = kept.length > 0 ? kept : undefined;
}

export const berthRequests: Row = (field, { container }) => {
  const requests = field.items.flatMap((item) => {
    const name = item.get('name') ?? item.node.fail('"name" is missing');
    if (!REQUEST_NAME.test(name.text)) name.node.fail('expected TYPE, VENDOR/TYPE or VENDOR/TYPE/MODEL');
    const memory = item.get('memory');
    if (memory && memory.number <= 0) memory.node.fail('a share is more than 0; leave it out to get the whole device');
    const request = {
      name: name.text,
      count: item.get('count')?.number ?? 1,
      constraints: constraintsOf(item.get('constraints'), parseDeviceConstraint),
      memoryBytes: memory?.number,
    };
    return request.count === 0 ? [] : [item.check(DeviceRequest, request)];
  });
  addRequests(container, requests);
};

function kindOf(item: Field, driver: string | undefined, written: string[]): Omit<DeviceRequest, 'count'> {
  const capabilities = canonical(written, String) ?? ['gpu'];
  const isGpu = capabilities.some((capability) => GPU_CAPABILITIES.includes(capability));
  if (driver === 'nvidia' || (!driver && isGpu)) {
    return { name: 'nvidia/gpu', capabilities, options: item.get('options')?.dictionary };
  }
  return { name: [driver, isGpu ? 'gpu' : capabilities[0]].filter(Boolean).join('/') };
}

function amountOf(item: Field): Pick<DeviceRequest, 'count' | 'ids'> {
  const listed = item.get('device_ids')?.texts;
  if (!listed) {
    const count = item.get('count')?.number ?? -1;
    return { count: count < 0 ? 'all' : count };
  }
  // Docker joins the ids with commas, so files get away with "0,1" and with "all".
  const ids = canonical(listed.flatMap((text) => text.split(',').map((id) => id.trim())).filter(Boolean), String);
  return ids?.includes('all') ? { count: 'all' } : { count: ids?.length ?? 0, ids };
}

function cdiDevices(item: Field): DeviceMapping[] {
  const names = item.get('device_ids') ?? item.node.fail('the driver cdi needs "device_ids"');
  return names.items.map(({ node }) =>
    CDI_NAME.test(node.text) ? { source: node.text } : node.fail('expected a CDI name such as vendor.com/class=name'),
  );
}

/** For `reservations.devices`, and for `gpus`, which implies a capability. */
export function composeRequests(implied: string[]): Row {
  return (field, { container, spec }) => {
    const { placement } = spec.task;
    let allowsAmd = placement.allowsAmdGpus || !container.deviceRequests?.some(isComposeGpuRequest);
    const mappings: DeviceMapping[][] = [];
    const requests: DeviceRequest[] = [];
    for (const item of field.items) {
      const driver = item.get('driver')?.text;
      const capabilities = [...implied, ...(item.get('capabilities')?.texts ?? [])].filter(Boolean);
      if (driver === 'cdi') {
        mappings.push(cdiDevices(item));
        continue;
      }
      const request = { ...kindOf(item, driver, capabilities), ...amountOf(item), shared: true };
      if (request.count === 0) continue;
      requests.push(item.check(DeviceRequest, request));
      // Ids, options and the other capabilities mean something only to NVIDIA's driver.
      const isPlain = !driver && !request.ids && !request.options && request.capabilities?.join() === 'gpu';
      if (isComposeGpuRequest(request) && !isPlain) allowsAmd = false;
    }
    addDevices(container, mappings.flat());
    addRequests(container, requests);
    if (allowsAmd && container.deviceRequests?.some(isComposeGpuRequest)) placement.allowsAmdGpus = true;
    else delete placement.allowsAmdGpus;
  };
}

export const genericResources: Row = (field, { container }) => {
  const amounts = new Map<string, number>();
  for (const resource of field.items.flatMap((item) => item.get('discrete_resource_spec') ?? [])) {
    const [kind, value] = [resource.get('kind'), resource.get('value')];
    if (!value?.number) continue;
    if (!kind) return resource.node.fail('"kind" is missing');
    if (!Number.isSafeInteger(value.number)) value.node.fail('expected a whole number');
    amounts.set(kind.text, (amounts.get(kind.text) ?? 0) + value.number);
  }
  if (amounts.size > 0) container.reservations = { ...container.reservations, generic: Object.fromEntries(amounts) };
};
