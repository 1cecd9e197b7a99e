import type { Device, Fingerprint } from '../../../../shared/model/node.ts';
import type { DeviceRequest } from '../../../../shared/model/spec.ts';
import { formatBytes } from '../../../../shared/util/quantity.ts';
import { type Claims, deviceClaims } from '../../state/claims.ts';
import type { DeviceGrant } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import {
  freeMemoryOf,
  grantOf,
  hasRoomFor,
  type Match,
  matchDevices,
  type ParsedRequest,
  requestsOf,
  requestsOn,
  type SpecRequests,
  suits,
} from '../device-matching.ts';
import { holderNames, listed } from '../explanations.ts';
import { isUnknown } from '../facts.ts';
import { type Check, EFFORT, type Filter, type Offer } from '../filter.ts';

const NOBODY: Claims = new Map();
const MAX_NAMED = 4;

function someProbeFailed({ unknown }: Fingerprint): boolean {
  return unknown?.some((prefix) => prefix.startsWith('devices')) ?? false;
}

/** The node's devices, without those that are only remembered from before their probe failed. */
function knownDevices(fingerprint: Fingerprint): Device[] {
  const { devices = [], unknown = [] } = fingerprint;
  if (!someProbeFailed(fingerprint)) return devices;
  return devices.filter((device) => !unknown.some((prefix) => `devices.${device.vendor}`.startsWith(prefix)));
}

function describeRequest({ name, count, ids, constraints, memoryBytes }: DeviceRequest): string {
  const what = ids ? `${name} ${ids.join(' and ')}` : `${count === 'all' ? 'any' : count} ${name}`;
  const share = memoryBytes === undefined ? '' : `${formatBytes(memoryBytes)} of `;
  return `${share}${what}${constraints ? ` with ${constraints.join(' and ')}` : ''}`;
}

/** Lists phrases, and counts repeated ones: `2 × PHRASE`. */
function counted(phrases: string[]): string {
  const counts = new Map<string, number>();
  for (const phrase of phrases) counts.set(phrase, (counts.get(phrase) ?? 0) + 1);
  return listed(
    [...counts].slice(0, MAX_NAMED).map(([phrase, count]) => (count > 1 ? `${count} × ${phrase}` : phrase)),
  );
}

/** The devices that a placed task was granted. `device` is undefined if the node no longer has it. */
function heldMatches(
  requests: SpecRequests,
  { node, held }: Offer,
): { id: string; parsed: ParsedRequest; device: Device | undefined }[] {
  return (held?.devices ?? []).flatMap(({ id, request = -1 }) => {
    const device = node.fingerprint.devices?.find((each) => each.id === id);
    // Go by the device that it has, because the engine's runtimes are unknown while an agent starts.
    const parsed = (device?.vendor === 'amd' ? requests.forAmd : requests.plain)[request];
    return parsed ? [{ id, parsed, device }] : [];
  });
}

/** Checks that the node has suitable devices at all, whoever uses them. */
function kindCheck(requests: SpecRequests, needs: string): Check {
  const couldEverMatch = (fingerprint: Fingerprint): boolean =>
    matchDevices(requestsOn(requests, fingerprint), knownDevices(fingerprint), NOBODY) !== undefined;
  const lostBy = (offer: Offer): ReturnType<typeof heldMatches> =>
    heldMatches(requests, offer).filter(({ parsed, device }) => !device || !suits(parsed, device));
  return {
    kind: 'eligibility',
    test(offer) {
      const { fingerprint } = offer.node;
      const passes = offer.held ? lostBy(offer).length === 0 : couldEverMatch(fingerprint);
      if (!passes && !offer.held && requests.forAmd !== requests.plain && isUnknown(fingerprint, 'drivers'))
        return 'unknown';
      if (passes || !someProbeFailed(fingerprint)) return passes;
      // A failed probe makes the verdict unknown, unless a working probe shows that a granted device no longer suits.
      const known = knownDevices(fingerprint);
      return lostBy(offer).some(({ device }) => device && known.includes(device)) ? false : 'unknown';
    },
    explain(offer) {
      const [lost] = lostBy(offer);
      if (lost) {
        const mismatch = lost.device && (lost.parsed.mismatchOf(lost.device) ?? 'is unhealthy');
        return { message: `its device ${lost.id} ${mismatch ?? 'is gone'}` };
      }
      const has = knownDevices(offer.node.fingerprint).map((device) => {
        const named = requestsOn(requests, offer.node.fingerprint).filter((parsed) => parsed.isNamed(device));
        const mismatch = device.healthy
          ? named.every((parsed) => parsed.mismatchOf(device)) && named[0]?.mismatchOf(device)
          : 'is unhealthy';
        return `${device.vendor}/${device.type}/${device.model}${mismatch ? `, which ${mismatch}` : ''}`;
      });
      const fix = { text: `ask for what ${offer.node.name} has: ${counted(has)}`, effort: EFFORT.file, distance: 0.8 };
      return {
        message: `needs ${needs}; has ${counted(has)}`,
        fix:
          has.length > 0
            ? fix
            : {
                text: `add such a device to ${offer.node.name}; "berth fingerprint" there shows what is found`,
                effort: EFFORT.host,
              },
      };
    },
  };
}

function toGrant({ parsed, device }: Match): DeviceGrant {
  return { ...grantOf(device), request: parsed.index };
}

/** Checks that enough of the suitable devices are free, and grants them. */
function roomCheck(requests: SpecRequests, needs: string, state: State, kind: Check): Check {
  const match = ({ node, taken }: Offer): Match[] | undefined =>
    matchDevices(requestsOn(requests, node.fingerprint), knownDevices(node.fingerprint), taken);
  return {
    kind: 'capacity',
    test: (offer) =>
      offer.held
        ? heldMatches(requests, offer).every(
            ({ parsed, device }) => !device || hasRoomFor(parsed.request, device, offer.taken),
          )
        : // A node with no suitable device passes here, so that only `kindCheck` reports it.
          kind.test(offer) !== true || match(offer) !== undefined,
    explain({ node, taken }) {
      const uses = knownDevices(node.fingerprint)
        .filter((device) => requestsOn(requests, node.fingerprint).some((parsed) => suits(parsed, device)))
        .map((device) => {
          const { users, exclusive, bytes } = deviceClaims(device.id);
          if (!taken.has(users)) return `${device.model} free`;
          const left = taken.has(bytes) ? ` (${formatBytes(Math.max(0, freeMemoryOf(device, taken)))} free)` : '';
          return `${device.model} ${taken.has(exclusive) ? 'held' : 'shared'} by ${holderNames(state, node.id, [users])}${left}`;
        });
      const text = `free a device on ${node.name}, or have its users ask for memory shares`;
      return { message: `needs ${needs}; ${counted(uses)}`, fix: { text, effort: EFFORT.file, distance: 0.5 } };
    },
    grant: (offer) => ({ devices: match(offer)?.map(toGrant) }),
  };
}

/** Device requests: `x-berth.devices`, and Compose's `gpus` and device reservations. */
export const devices: Filter = {
  name: 'devices',
  summary: (nodes) => `no matching device on ${nodes}`,
  checks(spec, state) {
    const { deviceRequests = [] } = spec.container;
    if (deviceRequests.length === 0) return [];
    const requests = requestsOf(spec);
    const needs = deviceRequests.map(describeRequest).join(' and ');
    const kind = kindCheck(requests, needs);
    return [kind, roomCheck(requests, needs, state, kind)];
  },
};
