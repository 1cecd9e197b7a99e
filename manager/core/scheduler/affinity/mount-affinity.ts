import { imageName } from '../../../../shared/model/writers.ts';
import { serviceClaim } from '../../state/claims.ts';
import { slotClaims } from '../../state/ledger.ts';
import { dataKey, type Pin } from '../../state/pins.ts';
import { baseOf, isPerNode } from '../../state/queries.ts';
import type { Node, Spec } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import {
  composeHomeOf,
  dataOf,
  holdsData,
  isAnonymousData,
  isLocalOn,
  isNetworkedOn,
  isPerSlot,
  isSetAside,
  isSharedOn,
  type Mounted,
  mountsOf,
  nodesWith,
  nodesWithUnmounted,
  pinsOn,
  storageOn,
} from '../../storage/mounts.ts';
import { hadContainer, isSentAway, pinsHolding } from '../../storage/pinning.ts';
import { type Group, groupsOf, isEligible, type MemberSlot } from './groups.ts';

/**
 * The nodes that one mount of a slot points to, and how strongly.
 * - `pin`: the slot has written there, and must go there.
 * - `required`: the data is there, whoever wrote it, and the slot must go there.
 * - `preferred`: the slot goes there if it can.
 * - `exists`: the slot has run with this path, and may go to no node that lacks it. `nodes` are those that it ran on.
 */
export interface MountAffinity {
  strength: 'pin' | 'required' | 'preferred' | 'exists';
  service: string;
  mounted: Mounted;
  /** Node names by id. A pin's node may have been removed from the cluster. */
  nodes: Map<string, string>;
  /** Several nodes have a non-empty copy, and the slot would be pinned to whichever it got. The user must choose. */
  isChoice?: boolean;
}

/** The pins on one volume or path, as one service sees them. */
interface Holders {
  /** All the pins, except those of sibling replicas. */
  pins: Pin[];
  /** The ids of the nodes where a sibling is pinned: a replica of this service or its group, if the replicas spread. */
  siblings: Set<string>;
}

const named = (nodes: Node[]): Map<string, string> => new Map(nodes.map(({ id, name }) => [id, name]));

/** Finds the nodes that the mounts of one spec's slots point to. It is valid until the state changes. */
export class MountAffinityFinder {
  private readonly state: State;
  private readonly spec: Spec;
  /** The names of the service and of the other members of its group. */
  private readonly members: Set<string>;
  /** Whether the replicas spread over nodes, so that each has its own copy of a volume. */
  private readonly spreads: boolean;
  private readonly holders = new Map<string, Holders>();

  constructor(state: State, spec: Spec, group: Group | undefined) {
    this.state = state;
    this.spec = spec;
    this.members = group?.names ?? new Set([spec.service]);
    this.spreads = (state.services.get(spec.service)?.replicas ?? 0) > 1 && group?.isBySlot !== false;
  }

  pinsOf(base: string): MountAffinity[] {
    const mounts = dataOf(this.state, this.spec, base);
    return pinsHolding(this.state, this.spec, base).map((pin) => ({
      strength: 'pin',
      service: pin.service,
      mounted: mounts.find((mounted) => dataKey(mounted) === dataKey(pin)) as Mounted,
      nodes: new Map([[pin.nodeId, pin.nodeName]]),
    }));
  }

  of(memberSlot: MemberSlot): MountAffinity[] {
    const pins = this.pinsOf(memberSlot.base);
    // A global service uses each node's own data, so only a shared path limits where it runs.
    const isPlaced = (mounted: Mounted): boolean =>
      !isPerNode(memberSlot.service) || (mounted.kind === 'path' && isSharedOn(this.state, undefined, mounted));
    const others = dataOf(this.state, this.spec, memberSlot.base)
      .filter((mounted) => isPlaced(mounted) && !mounted.isNetworked && !isAnonymousData(mounted))
      .filter((mounted) => !(isSentAway(this.spec, mounted) && mounted.writes))
      .filter((mounted) => !pins.some((pin) => dataKey(pin.mounted) === dataKey(mounted)))
      .flatMap((mounted) =>
        mounted.kind === 'path' ? this.ofPath(memberSlot, mounted) : this.ofVolume(memberSlot, mounted),
      );
    return [...pins, ...others];
  }

  private affinityTo(
    strength: MountAffinity['strength'],
    mounted: Mounted,
    nodes: Map<string, string>,
  ): MountAffinity[] {
    return nodes.size > 0 ? [{ strength, service: this.spec.service, mounted, nodes }] : [];
  }

  /**
   * An affinity to data that the inventories show. If any of the nodes has a non-empty copy, the empty copies are
   * ignored.
   */
  private found(
    strength: MountAffinity['strength'],
    memberSlot: MemberSlot,
    mounted: Mounted,
    nodes: Map<string, string>,
  ): MountAffinity[] {
    const { state } = this;
    const filled = named(
      [...nodes.keys()].flatMap((id) => state.nodes.get(id) ?? []).filter((node) => holdsData(state, node, mounted)),
    );
    const best = filled.size > 0 ? filled : nodes;
    const hasOneWriter = !this.spreads || isPerSlot(this.spec, mounted);
    const isChoice = strength !== 'preferred' && hasOneWriter && filled.size > 1;
    const wanted = strength === 'required' ? this.forFirstReplicas(memberSlot, mounted, best) : best;
    return this.affinityTo(strength, mounted, wanted).map((each) => ({ ...each, isChoice }));
  }

  /** The affinities of a named volume or host volume that the slot isn't pinned to. The first case that applies decides. */
  private ofVolume(memberSlot: MemberSlot, mounted: Mounted): MountAffinity[] {
    const { state } = this;
    const having = named(nodesWith(state, mounted).filter(({ id }) => isLocalOn(state, id, mounted)));
    // Not sticky: the slot may start empty anywhere.
    if (mounted.isLifted) return this.found('preferred', memberSlot, mounted, this.usable(memberSlot, mounted, having));

    // Read-only: the slot goes where a writer is pinned, or else where the volume has files.
    if (!mounted.writes) {
      const written = this.pinned([...state.pins.byData.of(dataKey(mounted)).values()]);
      const filled = named(
        nodesWith(state, mounted).filter((node) => having.has(node.id) && holdsData(state, node, mounted)),
      );
      return [
        ...this.affinityTo('required', mounted, written.size > 0 ? written : filled),
        ...this.affinityTo('preferred', mounted, having),
      ];
    }

    // Made by Compose: the replicas shared one volume then, and go on sharing it.
    const composeNode = this.spreads ? composeHomeOf(state, mounted) : undefined;
    if (composeNode && having.has(composeNode.id)) return this.affinityTo('required', mounted, named([composeNode]));

    // Pinned by another slot: a pin proves that the data was written there, while an inventory shows only a name.
    const pinned = this.pinned(this.holdersOf(mounted).pins);
    const written = this.usable(memberSlot, mounted, pinned);
    if (written.size > 0)
      return this.affinityTo('required', mounted, this.forFirstReplicas(memberSlot, mounted, written));

    // Otherwise the slot goes where a volume of that name exists, if one does.
    return [
      ...this.found('required', memberSlot, mounted, this.usable(memberSlot, mounted, having)),
      ...this.affinityTo('preferred', mounted, this.spreads ? new Map() : pinned),
    ];
  }

  /** The affinities of a bound path that the slot isn't pinned to. */
  private ofPath(memberSlot: MemberSlot, mounted: Mounted): MountAffinity[] {
    const { state } = this;
    const sticks = mounted.writes && (mounted.sticky ?? !isSharedOn(state, undefined, mounted));
    const { pins } = this.holdersOf(mounted);
    // A removed service's pin passes to the next service that writes to the path.
    const left = pins.filter((pin) => !state.services.get(pin.service) && isLocalOn(state, pin.nodeId, mounted));
    const inherited = sticks ? this.usable(memberSlot, mounted, this.pinned(left)) : new Map();
    if (inherited.size > 0)
      return this.affinityTo('required', mounted, this.forFirstReplicas(memberSlot, mounted, inherited));

    const ranWithIt = memberSlot.tasks.filter(
      (task) =>
        hadContainer(task) && mountsOf(task.spec, memberSlot.base).some((own) => dataKey(own) === dataKey(mounted)),
    );
    // If the path would pin the slot on an earlier node but no pin exists, the user has unpinned it. Ignore that node.
    const earlier = ranWithIt
      .flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? [])
      .filter(({ id }) => !pinsOn(state, id, mounted));
    const onRemovedNodes = pins.filter((pin) => !state.nodes.get(pin.nodeId) && (pin.isLastCopy || !sticks));
    // While a removed node is known to have the files, don't settle for an unmounted disk, whose folder may be empty.
    const sources = this.sourcesOf(mounted, sticks, earlier).filter(
      ({ id }) => onRemovedNodes.length === 0 || !storageOn(state, id, mounted)?.isUnmounted,
    );
    const having = nodesWith(state, mounted);
    const preferred = [
      ...this.affinityTo('preferred', mounted, having.length === state.nodes.size ? new Map() : named(having)),
      ...this.affinityTo('preferred', mounted, this.spreads ? new Map() : this.pinned(pins)),
    ];
    // No node has the files. Wait for a removed node that had them, and don't move to a node that lacks the path.
    if (sources.length === 0) {
      const waitedFor = this.affinityTo('required', mounted, this.pinned(onRemovedNodes));
      return [...waitedFor, ...this.affinityTo('exists', mounted, named(earlier)), ...preferred];
    }
    // Replicas that spread each write to a folder on their own node, so existing files are only a preference.
    if (sticks && this.spreads && earlier.length === 0) return this.affinityTo('preferred', mounted, named(sources));
    const mayHaveData = (node: Node): boolean =>
      !storageOn(state, node.id, mounted)?.isFile && !isSetAside(state, node, mounted);
    const isChoice = sticks && sources.filter(mayHaveData).length > 1;
    return this.affinityTo('required', mounted, named([...sources, ...earlier])).map((each) => ({
      ...each,
      isChoice,
    }));
  }

  /**
   * The nodes on which a path has the files that the slot needs. `earlier` are the nodes where the slot has run with
   * it.
   */
  private sourcesOf(mounted: Mounted, sticks: boolean, earlier: Node[]): Node[] {
    const having = nodesWith(this.state, mounted).filter((node) => this.isCounted(node, mounted));
    const filled = having.filter((node) => holdsData(this.state, node, mounted));
    if (sticks) return this.sourcesToPin(mounted, filled);
    return this.sourcesOnShare(mounted, filled, earlier) ?? this.sourcesOnDisk(mounted, filled, earlier);
  }

  /** False if the user has let this service start without the node's copy, with `berth volume unpin`. */
  private isCounted({ id }: Node, mounted: Mounted): boolean {
    return !this.state.pins.unpinnedAt(id, mounted)?.services.includes(this.spec.service);
  }

  /** For a folder that will pin the slot: the nodes with files in it, or else those where its disk is not mounted. */
  private sourcesToPin(mounted: Mounted, filled: Node[]): Node[] {
    const { state, spec } = this;
    // If the same image writes to the path on a node that this service may not use, that is another instance's data.
    const isAnotherInstance = (node: Node): boolean => {
      const image = state.services.get(state.pins.anyAt(node.id, mounted)?.service)?.spec.container.image;
      return (
        image !== undefined && imageName(image) === imageName(spec.container.image) && !isEligible(state, spec, node)
      );
    };
    const own = filled.filter((node) => !isAnotherInstance(node));
    return own.length > 0 ? own : nodesWithUnmounted(state, mounted).filter((node) => this.isCounted(node, mounted));
  }

  /**
   * For a network share: the nodes that mount the same share. Files on a node's own disk were written while the share
   * was unmounted, and don't count. Undefined if the path is no share that the slot has used or could use.
   */
  private sourcesOnShare(mounted: Mounted, filled: Node[], earlier: Node[]): Node[] | undefined {
    const { state, spec } = this;
    const shareOn = ({ id }: Node): string | undefined => storageOn(state, id, mounted)?.share;
    const used = earlier.flatMap((node) => shareOn(node) ?? []).at(-1);
    const shares = filled.filter(
      (node) => isNetworkedOn(state, node.id, mounted) && (used ?? shareOn(node)) === shareOn(node),
    );
    if (used === undefined && !shares.some((node) => isEligible(state, spec, node))) return undefined;
    // An older agent can't tell a share from a disk. Its files count if the mount is non-sticky or read-only.
    const unknown = filled.filter(({ id }) => !storageOn(state, id, mounted));
    return [...shares, ...(mounted.isLifted || !mounted.writes ? unknown : []), ...earlier];
  }

  /** For a local folder that pins nothing, because it is read-only or non-sticky: the nodes with the same files. */
  private sourcesOnDisk(mounted: Mounted, filled: Node[], earlier: Node[]): Node[] {
    const { state } = this;
    // Once the slot has been reading the path, what a writer has created on another node is different data. And another
    // node's unmounted disk may turn out to lack the files.
    const isSameData = (node: Node): boolean =>
      earlier.length === 0 ||
      earlier.includes(node) ||
      !(state.pins.anyAt(node.id, mounted) || storageOn(state, node.id, mounted)?.isUnmounted);
    // A writer may have filled its folder since the node last reported the folder as empty.
    const written = mounted.writes
      ? []
      : this.holdersOf(mounted).pins.flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []);
    const mayBeFilled = [...written, ...nodesWithUnmounted(state, mounted)];
    const local = filled.length > 0 ? filled : mayBeFilled.filter((node) => this.isCounted(node, mounted));
    return local.length > 0 ? [...local.filter(isSameData), ...earlier] : [];
  }

  private pinned(pins: Pin[]): Map<string, string> {
    return new Map(pins.map(({ nodeId, nodeName }) => [nodeId, nodeName]));
  }

  private holdersOf(mounted: Mounted): Holders {
    let holders = this.holders.get(dataKey(mounted));
    if (!holders) {
      const all = [...this.state.pins.byData.of(dataKey(mounted)).values()];
      const isSibling = ({ service, isLastCopy }: Pin): boolean =>
        this.spreads && !isLastCopy && this.members.has(service);
      holders = {
        pins: all.filter((pin) => !isSibling(pin)),
        siblings: new Set(all.filter(isSibling).map(({ nodeId }) => nodeId)),
      };
      this.holders.set(dataKey(mounted), holders);
    }
    return holders;
  }

  /** Drops the nodes whose copy belongs to a sibling replica, or to a service that this one is kept apart from. */
  private usable(memberSlot: MemberSlot, mounted: Mounted, nodes: Map<string, string>): Map<string, string> {
    const { state, spec } = this;
    const claim = serviceClaim(spec.service);
    const isOneForAll = this.spreads && !isPerSlot(spec, mounted);
    const isSiblings = (id: string): boolean =>
      this.holdersOf(mounted).siblings.has(id) ||
      (state.ledger.on(id).get(claim) ?? 0) > (slotClaims(memberSlot.tasks, id).get(claim) ?? 0);
    return new Map(
      [...nodes].filter(
        ([id]) => !(isOneForAll && isSiblings(id)) && !this.belongsToRival(state.nodes.get(id), mounted),
      ),
    );
  }

  /**
   * Whether the node's copy belongs to a service that shares the data but can't be in this one's group. The deploy has
   * warned that each of them gets its own copy.
   */
  private belongsToRival(node: Node | undefined, mounted: Mounted): boolean {
    const { state, spec } = this;
    const rivals = groupsOf(state, spec.stack)
      .splits.flatMap(({ sharing: { services } }) =>
        services.some(({ name }) => name === spec.service) ? services : [],
      )
      .filter(({ name }) => !this.members.has(name));
    if (!node || rivals.length === 0) return false;
    const isThere = (name: string): boolean =>
      this.holdersOf(mounted).pins.some(({ nodeId, service }) => nodeId === node.id && service === name) ||
      state.ledger.on(node.id).has(serviceClaim(name));
    return rivals.some((rival) => isThere(rival.name) && !(isPerNode(rival) && isEligible(state, spec, node)));
  }

  /**
   * Returns `nodes` only for as many pending replicas as there are copies, lowest numbers first. The other replicas get
   * no nodes, and start with empty data as new replicas do.
   */
  private forFirstReplicas(memberSlot: MemberSlot, mounted: Mounted, nodes: Map<string, string>): Map<string, string> {
    const { state, spec } = this;
    if (!this.spreads || nodes.size === 0 || isPerSlot(spec, mounted)) return nodes;
    let ahead = 0;
    for (const task of state.pendingByService.of(spec.service).values()) {
      const base = baseOf(task);
      if (Number(base) < Number(memberSlot.base) && !state.pins.get(spec.service, base, mounted)) ahead++;
      if (ahead >= nodes.size) return new Map();
    }
    return nodes;
  }
}
