import type { Device, Fingerprint } from '../../../../shared/model/node.ts';
import type { DeviceRequest } from '../../../../shared/model/spec.ts';
import { formatBytes } from '../../../../shared/util/quantity.ts';
import { type Claims, deviceClaims } from '../../state/claims.ts';
import type { DeviceGrant } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { freeMemoryOf, hasRoomFor, type Match, matchDevices, suits, type Want, wantOf } from '../device-matching.ts';
import { byClass, contentOf, listed } from '../facts.ts';
import { type Check, EFFORT, type Filter, type Offer } from '../filter.ts';
import { holderNames } from '../holders.ts';

const NOBODY: Claims = new Map();
const NO_DEVICES: Device[] = [];
const MAX_NAMED = 4;

function someProbeFailed({ unknown }: Fingerprint): boolean {
  return unknown?.some((prefix) => prefix.startsWith('devices')) ?? false;
}

/** The node's devices, without those that are only remembered from before their probe failed. */
function knownDevices(fingerprint: Fingerprint): Device[] {
  const { devices = NO_DEVICES, unknown = [] } = fingerprint;
  if (!someProbeFailed(fingerprint)) return devices;
  return devices.filter((device) => !unknown.some((prefix) => `devices.${device.vendor}`.startsWith(prefix)));
}

function describeRequest({ name, count, ids, constraints, memoryBytes }: DeviceRequest): string {
  const what = ids ? `${name} ${ids.join(' and ')}` : `${count === 'all' ? 'any' : count} ${name}`;
  const share = memoryBytes === undefined ? '' : `${formatBytes(memoryBytes)} of `;
  return `${share}${what}${constraints ? ` with ${constraints.join(' and ')}` : ''}`;
}

/** Lists phrases, and counts repeated ones: `2 × PHRASE`. */
function tally(phrases: string[]): string {
  const counts = new Map<string, number>();
  for (const phrase of phrases) counts.set(phrase, (counts.get(phrase) ?? 0) + 1);
  return listed(
    [...counts].slice(0, MAX_NAMED).map(([phrase, count]) => (count > 1 ? `${count} × ${phrase}` : phrase)),
  );
}

/** The devices that a placed task was granted. `device` is undefined if the node no longer has it. */
function heldMatches(wants: Want[], { node, held }: Offer): { id: string; want: Want; device: Device | undefined }[] {
  return (held?.devices ?? []).flatMap(({ id, request = -1 }) => {
    const want = wants[request];
    return want ? [{ id, want, device: node.fingerprint.devices?.find((device) => device.id === id) }] : [];
  });
}

/** Checks that the node has suitable devices at all, whoever uses them. */
function kindCheck(wants: Want[], needs: string): Check {
  const couldEverMatch = byClass(contentOf, (devices: Device[]) => matchDevices(wants, devices, NOBODY) !== undefined);
  const lostBy = (offer: Offer): ReturnType<typeof heldMatches> =>
    heldMatches(wants, offer).filter(({ want, device }) => !device || !suits(want, device));
  return {
    kind: 'eligibility',
    test(offer) {
      const { fingerprint } = offer.node;
      const passes = offer.held ? lostBy(offer).length === 0 : couldEverMatch(knownDevices(fingerprint));
      if (passes || !someProbeFailed(fingerprint)) return passes;
      // A failed probe makes the verdict unknown, unless a working probe shows that a granted device no longer suits.
      const known = knownDevices(fingerprint);
      return lostBy(offer).some(({ device }) => device && known.includes(device)) ? false : 'unknown';
    },
    explain(offer) {
      const [lost] = lostBy(offer);
      if (lost) {
        const flaw = lost.device && (lost.want.flawOf(lost.device) ?? 'is unhealthy');
        return { message: `its device ${lost.id} ${flaw ?? 'is gone'}` };
      }
      const has = knownDevices(offer.node.fingerprint).map((device) => {
        const named = wants.filter((want) => want.isNamed(device));
        const flaw = device.healthy
          ? named.every((want) => want.flawOf(device)) && named[0]?.flawOf(device)
          : 'is unhealthy';
        return `${device.vendor}/${device.type}/${device.model}${flaw ? `, which ${flaw}` : ''}`;
      });
      const fix = { text: `ask for what ${offer.node.name} has: ${tally(has)}`, effort: EFFORT.file, distance: 0.8 };
      return {
        message: `needs ${needs}; has ${tally(has)}`,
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

function toGrant({ want, device: { id, vendor, paths } }: Match): DeviceGrant {
  return { id, request: want.index, paths, isNvidiaGpu: (vendor === 'nvidia' && !paths) || undefined };
}

/** Checks that enough of the suitable devices are free, and grants them. */
function roomCheck(wants: Want[], needs: string, state: State, kind: Check): Check {
  const match = ({ node, taken }: Offer): Match[] | undefined =>
    matchDevices(wants, knownDevices(node.fingerprint), taken);
  return {
    kind: 'capacity',
    test: (offer) =>
      offer.held
        ? heldMatches(wants, offer).every(
            ({ want, device }) => !device || hasRoomFor(want.request, device, offer.taken),
          )
        : // A node with no suitable device passes here, so that only `kindCheck` reports it.
          kind.test(offer) !== true || match(offer) !== undefined,
    explain({ node, taken }) {
      const uses = knownDevices(node.fingerprint)
        .filter((device) => wants.some((want) => suits(want, device)))
        .map((device) => {
          const { users, exclusive, bytes } = deviceClaims(device.id);
          if (!taken.has(users)) return `${device.model} free`;
          const left = taken.has(bytes) ? ` (${formatBytes(Math.max(0, freeMemoryOf(device, taken)))} free)` : '';
          return `${device.model} ${taken.has(exclusive) ? 'held' : 'shared'} by ${holderNames(state, node.id, [users])}${left}`;
        });
      const text = `free a device on ${node.name}, or have its users ask for memory shares`;
      return { message: `needs ${needs}; ${tally(uses)}`, fix: { text, effort: EFFORT.file, distance: 0.5 } };
    },
    grant: (offer) => ({ devices: match(offer)?.map(toGrant) }),
  };
}

/** Device requests: `x-berth.devices`, and Compose's `gpus` and device reservations. */
export const devices: Filter = {
  name: 'devices',
  summary: (nodes) => `no matching device on ${nodes}`,
  checks({ container: { deviceRequests = [] } }, state) {
    if (deviceRequests.length === 0) return [];
    const wants = deviceRequests.map(wantOf);
    const needs = deviceRequests.map(describeRequest).join(' and ');
    const kind = kindCheck(wants, needs);
    return [kind, roomCheck(wants, needs, state, kind)];
  },
};
