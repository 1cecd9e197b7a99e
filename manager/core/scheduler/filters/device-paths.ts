import { posix } from 'node:path';
import type { Device } from '../../../../shared/model/node.ts';
import { isCommonDevicePath } from '../../../../shared/model/node.ts';
import { deviceClaims } from '../../state/claims.ts';
import type { Node } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { holderNames } from '../explanations.ts';
import { factCheck } from '../facts.ts';
import { type Check, EFFORT, type Filter, type Offer } from '../filter.ts';
import { devices as requestedDevices } from './devices.ts';

/** A wildcard among a node's device paths. `plan --nodes` uses it for a node that is assumed to have every path. */
export const EVERY_PATH = '*';

function checksOf(path: string, state: State): Check[] {
  const covers = (other: string): boolean => other === path || other.startsWith(`${path}/`);
  const instancesOn = ({ fingerprint }: Node): Device[] =>
    (fingerprint.devices ?? []).filter(({ paths = [], aliases = [] }) => [...paths, ...aliases].some(covers));
  const heldAlone = ({ node, taken }: Offer): string[] =>
    instancesOn(node)
      .map(({ id }) => deviceClaims(id).exclusive)
      .filter((key) => taken.has(key));
  const remedy = path.startsWith('/dev/')
    ? `attach ${path} to`
    : `declare ${path} under devices in the agent's config on`;
  const isListed = factCheck({
    kind: 'eligibility',
    paths: ['devicePaths'],
    read: (node) => node.fingerprint.devicePaths,
    passes: (paths = []) => paths.some((other) => other === EVERY_PATH || covers(other)),
    explain: (_paths, { name }) => ({
      message: `has no ${path}`,
      fix: { text: `${remedy} ${name}`, effort: EFFORT.host },
    }),
  });
  return [
    { ...isListed, test: (offer) => isListed.test(offer) || instancesOn(offer.node).some(({ healthy }) => healthy) },
    {
      kind: 'conflict',
      test: (offer) => heldAlone(offer).length === 0,
      explain: (offer) => ({
        message: `${path} is held exclusively by ${holderNames(state, offer.node.id, heldAlone(offer))}`,
      }),
      // The grant keeps any other task from getting the device exclusively while this task can reach it.
      grant: ({ node }) => ({ devices: instancesOn(node).map(({ id }) => ({ id })) }),
    },
  ];
}

/** Compose's `devices`. Only paths are checked: the engine resolves CDI names itself. */
export const devicePaths: Filter = {
  name: 'devices',
  summary: requestedDevices.summary,
  checks: ({ container: { devices = [] } }, state) =>
    devices
      .map(({ source }) => posix.normalize(source).replace(/\/$/, ''))
      .filter((path) => path.startsWith('/') && !isCommonDevicePath(path))
      .flatMap((path) => checksOf(path, state)),
};
