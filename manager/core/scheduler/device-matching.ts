import { parseDeviceConstraint } from '../../../shared/constraints/index.ts';
import type { Device } from '../../../shared/model/node.ts';
import type { DeviceRequest } from '../../../shared/model/spec.ts';
import { parseBytes } from '../../../shared/util/quantity.ts';
import { type Claims, deviceClaims } from '../state/claims.ts';

/** A request, made ready for matching. */
export interface Want {
  /** Its place among the spec's requests. */
  index: number;
  request: DeviceRequest;
  isNamed(device: Device): boolean;
  /** Why a device of the right name is the wrong kind, if it is. Its health and its users aren't looked at. */
  flawOf(device: Device): string | undefined;
}

export interface Match {
  want: Want;
  device: Device;
}

export function memoryOf(device: Device): number | undefined {
  return parseBytes(device.attributes?.memory ?? '');
}

const answersTo = (device: Device, id: string): boolean => device.id === id || device.attributes?.index === id;

export function wantOf(request: DeviceRequest, index: number): Want {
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
    flawOf(device) {
      if (request.ids && !request.ids.some((id) => answersTo(device, id))) return 'is not among the ids';
      const failed = constraints.find((constraint) => !constraint.holds(device));
      if (failed) return `has ${failed.left.name} ${failed.left.read(device) ?? 'not set'}`;
      const { memoryBytes } = request;
      if (memoryBytes === undefined || memoryBytes <= (memoryOf(device) ?? -1)) return undefined;
      return memoryOf(device) === undefined ? 'reports no memory to share' : `has only ${device.attributes?.memory}`;
    },
  };
}

export function suits(want: Want, device: Device): boolean {
  return device.healthy && want.isNamed(device) && want.flawOf(device) === undefined;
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
 * Sharers under Compose's rules take the least used. The others take the tightest fit, which leaves whole cards and
 * large ones for the requests that need them.
 */
function costOf({ shared }: DeviceRequest, device: Device, taken: Claims): number {
  return shared ? (taken.get(deviceClaims(device.id).users) ?? 0) : freeMemoryOf(device, taken);
}

/**
 * Gives every request instances of its own, or undefined if that can't be done. Taking the first that suits would
 * fail where a broad request takes the only card that a narrow one could use, so earlier choices are moved as needed.
 */
export function matchDevices(wants: Want[], devices: Device[], taken: Claims): Match[] | undefined {
  const options = wants.map((want) => ({
    want,
    candidates: devices
      .filter((device) => suits(want, device) && hasRoomFor(want.request, device, taken))
      .sort((a, b) => costOf(want.request, a, taken) - costOf(want.request, b, taken)),
  }));
  const seats = options.flatMap(({ want, candidates }) => {
    const { ids, count } = want.request;
    if (ids) return ids.map((id) => ({ want, candidates: candidates.filter((device) => answersTo(device, id)) }));
    return Array.from({ length: count === 'all' ? 1 : count }, () => ({ want, candidates }));
  });
  const seated = new Map<Device, (typeof seats)[number]>();
  const fill = (seat: (typeof seats)[number], tried: Set<Device>): boolean => {
    const makeWay = (device: Device): boolean => {
      const sitter = seated.get(device);
      return sitter !== undefined && !tried.has(device) && fill(sitter, tried.add(device));
    };
    const device = seat.candidates.find((candidate) => !seated.has(candidate)) ?? seat.candidates.find(makeWay);
    if (device) seated.set(device, seat);
    return device !== undefined;
  };
  if (seats.length > devices.length || !seats.every((seat) => fill(seat, new Set()))) return undefined;
  for (const option of options) {
    if (option.want.request.count !== 'all') continue;
    for (const device of option.candidates) if (!seated.has(device)) seated.set(device, option);
  }
  return devices.flatMap((device) => {
    const want = seated.get(device)?.want;
    return want ? [{ want, device }] : [];
  });
}
