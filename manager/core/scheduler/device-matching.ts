import { parseDeviceConstraint } from '../../../shared/constraints/index.ts';
import type { Device, Fingerprint } from '../../../shared/model/node.ts';
import { type DeviceRequest, isComposeGpuRequest, type TaskSpec } from '../../../shared/model/spec.ts';
import { parseBytes } from '../../../shared/util/quantity.ts';
import { type Claims, deviceClaims } from '../state/claims.ts';
import type { DeviceGrant } from '../state/records.ts';

// Matches a task's device requests to the devices of one node.

/** A device request, parsed for matching. */
export interface ParsedRequest {
  /** The request's position in the spec's `deviceRequests`. */
  index: number;
  request: DeviceRequest;
  /** Whether the device has the requested type, and the vendor and model if the request gives them. */
  isNamed(device: Device): boolean;
  /** Why a device with the right name still doesn't match, if it doesn't. Health and current users are ignored. */
  mismatchOf(device: Device): string | undefined;
}

export interface Match {
  parsed: ParsedRequest;
  device: Device;
}

export function memoryOf(device: Device): number | undefined {
  return parseBytes(device.attributes?.memory ?? '');
}

const answersTo = (device: Device, id: string): boolean => device.id === id || device.attributes?.index === id;

/** A request's name is `TYPE`, `VENDOR/TYPE` or `VENDOR/TYPE/MODEL`. */
function parseRequest(request: DeviceRequest, index: number): ParsedRequest {
  const [first, second, ...rest] = request.name.toLowerCase().split('/');
  const [vendor, type, model] =
    second === undefined ? [undefined, first] : [first, second, rest.join('/') || undefined];
  const constraints = (request.constraints ?? []).map(parseDeviceConstraint);
  return {
    index,
    request,
    isNamed: (device) =>
      device.type.toLowerCase() === type &&
      (vendor === undefined || device.vendor.toLowerCase() === vendor) &&
      (model === undefined || device.model.toLowerCase() === model),
    mismatchOf(device) {
      if (request.ids && !request.ids.some((id) => answersTo(device, id))) return 'is not among the ids';
      const failed = constraints.find((constraint) => !constraint.holds(device));
      if (failed) return `has ${failed.left.name} ${failed.left.read(device) ?? 'not set'}`;
      const { memoryBytes } = request;
      if (memoryBytes === undefined || memoryBytes <= (memoryOf(device) ?? -1)) return undefined;
      return memoryOf(device) === undefined ? 'reports no memory to share' : `has only ${device.attributes?.memory}`;
    },
  };
}

/** A spec's device requests, as they are read on each kind of node. */
export interface SpecRequests {
  plain: ParsedRequest[];
  /** With `amd/gpu` in place of each request for GPUs that names no driver. It is `plain` if there is none. */
  forAmd: ParsedRequest[];
}

export function requestsOf({ container: { deviceRequests = [] }, placement }: TaskSpec): SpecRequests {
  const plain = deviceRequests.map(parseRequest);
  const forAmd = (request: DeviceRequest, index: number): ParsedRequest =>
    parseRequest(isComposeGpuRequest(request) ? { ...request, name: 'amd/gpu' } : request, index);
  return { plain, forAmd: placement.allowsAmdGpus ? deviceRequests.map(forAmd) : plain };
}

/** Like Docker, this serves a request that names no driver with AMD's GPUs only on a node with AMD's runtime and no NVIDIA. */
export function requestsOn({ plain, forAmd }: SpecRequests, { drivers, devices = [] }: Fingerprint): ParsedRequest[] {
  return drivers?.amd && !devices.some(({ vendor }) => vendor === 'nvidia') ? forAmd : plain;
}

/** An NVIDIA GPU is handed over by its id, unless the config file declares it with paths. Any other device is by its paths. */
export function grantOf({ id, vendor, paths }: Device): DeviceGrant {
  return { id, paths, isNvidiaGpu: (vendor === 'nvidia' && !paths) || undefined };
}

export function suits(parsed: ParsedRequest, device: Device): boolean {
  return device.healthy && parsed.isNamed(device) && parsed.mismatchOf(device) === undefined;
}

export function freeMemoryOf(device: Device, taken: Claims): number {
  return (memoryOf(device) ?? 0) - (taken.get(deviceClaims(device.id).bytes) ?? 0);
}

export function hasRoomFor({ shared, memoryBytes }: DeviceRequest, device: Device, taken: Claims): boolean {
  const { users, exclusive } = deviceClaims(device.id);
  if (taken.has(exclusive)) return false;
  if (memoryBytes !== undefined) return memoryBytes <= freeMemoryOf(device, taken);
  return shared === true || !taken.has(users);
}

/**
 * Lower is better. A shared request, as Compose's are, takes the least used device. Other requests take the tightest
 * fit, which leaves whole cards and large cards for the requests that need them.
 */
function costOf({ shared }: DeviceRequest, device: Device, taken: Claims): number {
  return shared ? (taken.get(deviceClaims(device.id).users) ?? 0) : freeMemoryOf(device, taken);
}

/** Lower is better: a discrete GPU comes before an integrated one. Older agents tell them apart only by memory. */
function rankOf(device: Device): number {
  if (device.attributes?.unified_memory === 'true') return 2;
  return memoryOf(device) === undefined ? 1 : 0;
}

/**
 * Gives every request its own devices, or returns undefined if that is impossible. This is bipartite matching by
 * augmenting paths: with first fit, a broad request could take the only card that a narrow request can use.
 */
export function matchDevices(requests: ParsedRequest[], devices: Device[], taken: Claims): Match[] | undefined {
  const options = requests.map((parsed) => ({
    parsed,
    candidates: devices
      .filter((device) => suits(parsed, device) && hasRoomFor(parsed.request, device, taken))
      .sort((a, b) => rankOf(a) - rankOf(b) || costOf(parsed.request, a, taken) - costOf(parsed.request, b, taken)),
  }));
  // One demand for each device that is needed.
  const demands = options.flatMap(({ parsed, candidates }) => {
    const { ids, count } = parsed.request;
    if (ids) return ids.map((id) => ({ parsed, candidates: candidates.filter((device) => answersTo(device, id)) }));
    return Array.from({ length: count === 'all' ? 1 : count }, () => ({ parsed, candidates }));
  });
  const matched = new Map<Device, (typeof demands)[number]>();
  const satisfy = (demand: (typeof demands)[number], tried: Set<Device>): boolean => {
    const canBeFreed = (device: Device): boolean => {
      const holder = matched.get(device);
      return holder !== undefined && !tried.has(device) && satisfy(holder, tried.add(device));
    };
    const device = demand.candidates.find((each) => !matched.has(each)) ?? demand.candidates.find(canBeFreed);
    if (device) matched.set(device, demand);
    return device !== undefined;
  };
  if (demands.length > devices.length || !demands.every((demand) => satisfy(demand, new Set()))) return undefined;
  // `count: all` has one device by now, and also takes those that no other request needed.
  for (const option of options) {
    if (option.parsed.request.count !== 'all') continue;
    for (const device of option.candidates) if (!matched.has(device)) matched.set(device, option);
  }
  return devices.flatMap((device) => {
    const parsed = matched.get(device)?.parsed;
    return parsed ? [{ parsed, device }] : [];
  });
}

/**
 * For a spec that takes a GPU of any vendor, scores a node by the worst GPU that a task would get there. Lower is
 * better. A request with no driver prefers NVIDIA's, since most images that ask for a GPU need CUDA.
 */
export function gpuRanker(spec: TaskSpec): ((fingerprint: Fingerprint, taken: Claims) => number) | undefined {
  const isForAnyGpu = ({ name }: DeviceRequest): boolean => name.toLowerCase() === 'gpu';
  if (!spec.placement.allowsAmdGpus && !spec.container.deviceRequests?.some(isForAnyGpu)) return undefined;
  const requests = requestsOf(spec);
  return (fingerprint, taken) => {
    const own = requestsOn(requests, fingerprint);
    const matches = matchDevices(own, fingerprint.devices ?? [], taken) ?? [];
    const ranks = matches.flatMap(({ parsed, device }) => (isForAnyGpu(parsed.request) ? rankOf(device) : []));
    return Math.max(own === requests.plain ? 0 : 1, ...ranks);
  };
}
