import { isVolumeName, shortVolumeName } from '../../../shared/model/storage.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { nodeNameOf } from '../state/find.ts';
import { type Data, dataKey } from '../state/pins.ts';
import { isAnswering, someOf } from '../state/queries.ts';
import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { type SetAside, setAsideKey, type VolumeMove } from '../state/volumes.ts';
import { dataNamed, describe, isSoleReplica } from './mounts.ts';

// Phrases about data that several commands and views share.

const MAX_NAMED = 3;

/** `a, b and c`. A long list ends with a count of the rest. */
export function listInWords(names: Iterable<string>, last = 'and'): string {
  const all = [...new Set(names)];
  const shown = all.length > MAX_NAMED ? [...all.slice(0, MAX_NAMED), `${all.length - MAX_NAMED} more`] : all;
  return shown.length < 2 ? (shown[0] ?? '') : `${shown.slice(0, -1).join(', ')} ${last} ${shown.at(-1)}`;
}

export function namesOf(named: { name: string }[]): string {
  return listInWords(named.map(({ name }) => name).sort());
}

export function unpinCommand({ name }: Data, node: string): string {
  return `"berth volume unpin ${shortVolumeName(name)} --node ${node}"`;
}

export function howToChoose({ kind }: Data): string {
  const orShared = kind === 'path' ? ', and x-berth.sticky: false on that mount says that it is one shared folder' : '';
  return `a node.hostname constraint chooses${orShared}`;
}

const HAPPENS = {
  move: 'is being moved',
  failover: 'is being switched to its standby',
  restore: 'is being restored',
  snapshot: 'is being copied for a snapshot',
};

export function whatHappensTo({ volume, staged }: VolumeMove): string {
  return `${describe(dataNamed(volume))} ${HAPPENS[staged?.kind ?? 'move']}`;
}

function useOriginalCommand(volume: string, node: string): string {
  return `"berth volume move ${shortVolumeName(volume)} ${node} --use-original"`;
}

/** The command for a copy that is set aside. It is refused while the copy's node is away. */
export function commandToUse(state: State, { volume, nodeId }: SetAside): string {
  const node = nodeNameOf(state, nodeId);
  return `${isAnswering(state, nodeId) ? '' : `once ${node} is back, `}${useOriginalCommand(volume, node)}`;
}

export function useOriginalHint(state: State, aside: SetAside): string {
  return `${commandToUse(state, aside)} goes back to the copy that a move left on ${nodeNameOf(state, aside.nodeId)}, without what was written since`;
}

/** Why no task may use a copy that is set aside, as said of its node. */
export function whyAside({ what, volume, rival }: SetAside): string {
  if (rival !== undefined)
    return `has a copy of ${volume} that was not chosen after a restore, since ${rival} might have a newer one`;
  return `has ${what === 'copy' ? 'half a copy' : 'the old copy'} of ${volume} from a move`;
}

/** The originals and superseded copies that still have their files, from the one that was in use last. */
function originalsOf(state: State, volume: string, butNodeId?: string): SetAside[] {
  return [...state.volumes.tables.setAside.values()]
    .filter((aside) => aside.volume === volume && aside.what === 'original' && aside.nodeId !== butNodeId)
    .filter(({ nodeId, isEmptied }) => state.nodes.get(nodeId) && !isEmptied)
    .sort((a, b) => b.sinceMs - a.sinceMs);
}

export function latestOriginal(state: State, volume: string, butNodeId?: string): SetAside | undefined {
  return originalsOf(state, volume, butNodeId)[0];
}

/** The name of the node that an original's data went to, by its mark. In a new cluster nothing else says that. */
export function destinationOf(
  state: State,
  { volume, nodeId }: Pick<SetAside, 'volume' | 'nodeId'>,
): string | undefined {
  return state.volumes.tables.volumeMark.get(setAsideKey({ nodeId, volume }))?.mark.peer;
}

/** The host that an original's data went to, if that is not in the cluster. */
export function unjoinedDestinationOf(state: State, aside: SetAside): string | undefined {
  const host = destinationOf(state, aside);
  return host && !state.nodesByName.has(host) ? host : undefined;
}

/** The advice to wait for the node that an original's data went to, if that is out of reach and has no pin on it. */
function waitForNewerCopy(state: State, aside: SetAside): string | undefined {
  const name = destinationOf(state, aside);
  const pins = state.pins.byData.of(dataKey(dataNamed(aside.volume))).values();
  if (name === undefined || someOf(pins, ({ nodeName }) => nodeName === name)) return undefined;
  const peer = state.nodesByName.get(name);
  if (!peer) return `join ${name} to the cluster, since the data went there`;
  const isAwaited = !isAnswering(state, peer.id) && !state.volumes.setAsideByNode.of(peer.id).has(aside.volume);
  return isAwaited ? `bring ${name} back, since the data went there` : undefined;
}

/** How to use an original that is set aside. If another node has a later one, that is the advice. */
export function howToUseAside(state: State, aside: SetAside, butNodeId?: string): string {
  const { volume, nodeId, rival } = aside;
  const node = nodeNameOf(state, nodeId);
  if (rival === undefined) {
    const originals = originalsOf(state, volume, butNodeId);
    const [latest = aside] = originals;
    const hint = [waitForNewerCopy(state, latest) ?? [], useOriginalHint(state, latest)].flat().join('; or ');
    const inReach = originals.find((each) => isAnswering(state, each.nodeId));
    if (inReach && inReach !== latest) return `${hint}; ${commandToUse(state, inReach)} goes to an older copy now`;
    return latest.nodeId === nodeId ? hint : `${hint} (the copy on ${node} is older)`;
  }
  const choose = `${commandToUse(state, aside)} goes on with the copy on ${node}`;
  const rivalId = state.nodesByName.get(rival)?.id;
  if (rivalId !== undefined && !isAnswering(state, rivalId))
    return `bring ${rival} back, and its copy of ${volume} is used if it is newer; or ${choose}, without what ${rival} may have written`;
  const hasRival = state.volumes.setAsideByNode.of(rivalId ?? '').get(volume)?.rival !== undefined;
  const canTell = isVolumeName(volume) || isAtLeast(state.nodes.get(rivalId)?.agentVersion ?? '', SINCE.folderMarks);
  if (rivalId !== undefined && !hasRival && !canTell) return `${choose}, without what ${rival} may have written`;
  return hasRival || rivalId === undefined ? choose : `${rival} has shown no newer copy, so ${choose}`;
}

/** The command that goes to the standby of a service, if that has a whole copy. */
export function failoverHint(state: State, service: string): string | undefined {
  const standby = state.volumes.standbyOf(service);
  const node = standby?.copy && state.nodes.get(standby.nodeId);
  if (!node) return undefined;
  // A copy that may be the last one outlasts the key that asked for it.
  const first = state.services.get(standby.service)?.standby ? '' : 'once it is deployed with x-berth.standby again, ';
  const isAutomatic = standby.isLeased && !standby.problem && !isAnswering(state, standby.liveNodeId);
  if (isAutomatic && state.services.get(standby.service)?.standby?.failover === 'auto')
    return `it fails over to ${node.name} by itself once its lease has run out, or "berth failover ${standby.service}" asks for that`;
  return `${first}"berth failover ${standby.service}" goes to the standby's copy on ${node.name}`;
}

export function restoreHint(state: State, service: string): string | undefined {
  if (!state.snapshots.settings || state.services.get(service)?.snapshot === false) return undefined;
  return `"berth snapshot restore ${service}" puts back a snapshot, if it has one`;
}

/** The command that goes to another copy of the data: its standby's, or else the original of its latest move. */
export function wayBackTo(state: State, volume: string, butNodeId?: string): string | undefined {
  const standby = [...state.volumes.tables.standby.values()].find(
    ({ copy, nodeId }) => nodeId !== butNodeId && copy?.sources.some(({ name }) => name === volume),
  );
  const standbyNode = state.nodes.get(standby?.nodeId);
  if (standby && standbyNode) return failoverHint(state, standby.service);
  const latest = latestOriginal(state, volume, butNodeId);
  return latest && howToUseAside(state, latest, butNodeId);
}

/** Why a service that asks for a standby has no record of one. */
export function whyNoStandby(service: Service): string {
  return isSoleReplica(service) ? 'it has no data on one node yet' : 'a standby needs a service with one replica';
}
