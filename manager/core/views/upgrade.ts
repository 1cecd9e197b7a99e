// How an upgrade stands, and whose turn is next.

import lt from 'semver/functions/lt.js';
import valid from 'semver/functions/valid.js';
import type { ManagerView } from '../../../shared/api/managers.ts';
import type { UpgradeMember, UpgradeView } from '../../../shared/api/upgrade.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { byName } from '../../../shared/util/text.ts';
import type { Upgrade, UpgradeTarget } from '../state/records.ts';
import type { State } from '../state/state.ts';

/** A manager or an agent, as an upgrade sees it. */
export interface Daemon extends UpgradeTarget {
  name: string;
  version: string;
  isAway: boolean;
  isLeader?: boolean;
}

export const keyOf = ({ kind, id }: UpgradeTarget): string => `${kind} ${id}`;

export function describeDaemon({ kind, name }: Pick<Daemon, 'kind' | 'name'>): string {
  return kind === 'manager' ? `the manager at ${name}` : `the agent on ${name}`;
}

export function isBehind({ version }: Pick<Daemon, 'version'>, wanted: string): boolean {
  return valid(version) === null || lt(version, wanted);
}

export function canUpgradeItself({ version }: Pick<Daemon, 'version'>): boolean {
  return isAtLeast(version, SINCE.upgrade);
}

/** Every daemon, in the order of an upgrade: the standbys, the leader, and then the agents by name. */
export function daemonsOf(state: State, managers: ManagerView[]): Daemon[] {
  const asManager = ({ addresses: [name = ''], role, version }: ManagerView): Daemon => ({
    kind: 'manager',
    // The only manager of a cluster may come back from its restart with another address.
    id: managers.length === 1 ? '' : name,
    name,
    version,
    isAway: role === 'down',
    isLeader: role === 'leader',
  });
  const nodes = [...state.nodes.values()].sort(byName);
  return [
    ...managers.map(asManager).sort((a, b) => Number(a.isLeader) - Number(b.isLeader)),
    ...nodes.map(
      ({ id, name, agentVersion: version, status }): Daemon => ({
        kind: 'node',
        id,
        name,
        version,
        isAway: status === 'down',
      }),
    ),
  ];
}

/** The daemon that is being upgraded, or else the first that waits and is not away. */
export function nextToUpgrade(state: State, managers: ManagerView[]): Daemon | undefined {
  const { waiting = [], current, failure } = state.cluster.upgrade ?? {};
  if (failure !== undefined || waiting.length === 0) return undefined;
  const keys = new Set(waiting.map(keyOf));
  const left = daemonsOf(state, managers).filter((daemon) => keys.has(keyOf(daemon)));
  return left.find((daemon) => current && keyOf(daemon) === keyOf(current)) ?? left.find(({ isAway }) => !isAway);
}

/** The recorded upgrade, unless the leader has since been given another version by hand. */
export function liveUpgrade({ cluster: { upgrade } }: State, ownVersion: string): Upgrade | undefined {
  if (!upgrade || isBehind(upgrade, ownVersion)) return undefined;
  return upgrade.version === ownVersion || upgrade.waiting.some(({ kind }) => kind === 'manager') ? upgrade : undefined;
}

/** `ownVersion` is the leader's. */
export function upgradeView(state: State, managers: ManagerView[], ownVersion: string): UpgradeView {
  const upgrade = liveUpgrade(state, ownVersion);
  const { version = ownVersion, waiting = [], current, failure, backup = null } = upgrade ?? {};
  const keys = new Set(waiting.map(keyOf));
  const stateOf = (daemon: Daemon): UpgradeMember['state'] => {
    if (current && keyOf(daemon) === keyOf(current)) return failure === undefined ? 'upgrading' : 'failed';
    if (keys.has(keyOf(daemon))) return daemon.isAway ? 'away' : 'waiting';
    if (!isBehind(daemon, version)) return 'done';
    return canUpgradeItself(daemon) ? 'behind' : 'too-old';
  };
  const members = daemonsOf(state, managers).map((daemon) => ({
    kind: daemon.kind,
    name: daemon.name,
    version: daemon.version,
    state: stateOf(daemon),
  }));
  const isRunning = members.some((member) => member.state === 'upgrading' || member.state === 'waiting');
  const progress = isRunning ? 'running' : 'done';
  return { version, state: failure === undefined ? progress : 'stopped', error: failure ?? null, backup, members };
}

export const AFTER_STOPPED_UPGRADE = `mend the cause, which that machine's log has (journalctl -u 'berth*'), and run "berth upgrade" again`;
