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
  isSharedOn,
  type Mounted,
  mountsOf,
  nodesWith,
  nodesWithUnmounted,
  pinsOn,
  storageOn,
} from '../../storage/mounts.ts';
import { hadContainer, isSentAway, pinsHolding } from '../../storage/pinning.ts';
import { type Group, groupsOf, isEligible, type Seat } from './groups.ts';

/**
 * Where one of a slot's mounts would have it go.
 * - `pin`: it has written there.
 * - `must`: the data is there, whoever wrote it.
 * - `likes`: it goes there if it can.
 * - `exists`: it has run with the path, and goes to no node that lacks it. The nodes are those where it ran.
 */
export interface Want {
  strength: 'pin' | 'must' | 'likes' | 'exists';
  service: string;
  mounted: Mounted;
  /** Names by id. A pin's node may have been removed. */
  nodes: Map<string, string>;
  /** Each of the nodes has something in it, and the slot would stick to the one that it gets. */
  isChoice?: boolean;
}

/** Who has some data, as one service sees it. */
interface Holders {
  /** Pins of services outside its group, or of any where its replicas don't spread. */
  pins: Pin[];
  /** Nodes where it is the data of another of its replicas. */
  siblings: Set<string>;
}

const named = (nodes: Node[]): Map<string, string> => new Map(nodes.map(({ id, name }) => [id, name]));

/** Works out the wants of one service's slots, for one look at the state. */
export class Wants {
  private readonly state: State;
  private readonly spec: Spec;
  private readonly family: Set<string>;
  /** Each replica has a node, and so a volume, of its own. */
  private readonly spreads: boolean;
  private readonly holders = new Map<string, Holders>();

  constructor(state: State, spec: Spec, group: Group | undefined) {
    this.state = state;
    this.spec = spec;
    this.family = group?.names ?? new Set([spec.service]);
    this.spreads = (state.services.get(spec.service)?.replicas ?? 0) > 1 && group?.isBySlot !== false;
  }

  pinsOf(base: string): Want[] {
    const mounts = dataOf(this.state, this.spec, base);
    return pinsHolding(this.state, this.spec, base).map((pin) => ({
      strength: 'pin',
      service: pin.service,
      mounted: mounts.find((mounted) => dataKey(mounted) === dataKey(pin)) as Mounted,
      nodes: new Map([[pin.nodeId, pin.nodeName]]),
    }));
  }

  of(seat: Seat): Want[] {
    const pins = this.pinsOf(seat.base);
    // A global service's data is each node's own, unless it is a share.
    const isPlaced = (mounted: Mounted): boolean =>
      !isPerNode(seat.service) || (mounted.kind === 'path' && isSharedOn(this.state, undefined, mounted));
    const others = dataOf(this.state, this.spec, seat.base)
      .filter((mounted) => isPlaced(mounted) && !mounted.isNetworked && !isAnonymousData(mounted))
      .filter((mounted) => !(isSentAway(this.spec, mounted) && mounted.writes))
      .filter((mounted) => !pins.some((pin) => dataKey(pin.mounted) === dataKey(mounted)))
      .flatMap((mounted) => (mounted.kind === 'path' ? this.ofPath(seat, mounted) : this.ofVolume(seat, mounted)));
    return [...pins, ...others];
  }

  private want(strength: Want['strength'], mounted: Mounted, nodes: Map<string, string>): Want[] {
    return nodes.size > 0 ? [{ strength, service: this.spec.service, mounted, nodes }] : [];
  }

  /** Of the nodes that have it, those where it isn't empty, if there are any. */
  private found(strength: Want['strength'], seat: Seat, mounted: Mounted, nodes: Map<string, string>): Want[] {
    const { state } = this;
    const filled = named(
      [...nodes.keys()].flatMap((id) => state.nodes.get(id) ?? []).filter((node) => holdsData(state, node, mounted)),
    );
    const best = filled.size > 0 ? filled : nodes;
    const hasOneWriter = !this.spreads || isPerSlot(this.spec, mounted);
    const isChoice = strength !== 'likes' && hasOneWriter && filled.size > 1;
    const wanted = strength === 'must' ? this.inTurn(seat, mounted, best) : best;
    return this.want(strength, mounted, wanted).map((want) => ({ ...want, isChoice }));
  }

  private ofVolume(seat: Seat, mounted: Mounted): Want[] {
    const { state } = this;
    const stocked = named(nodesWith(state, mounted).filter(({ id }) => isLocalOn(state, id, mounted)));
    if (mounted.isLifted) return this.found('likes', seat, mounted, this.open(seat, mounted, stocked));
    if (!mounted.writes) {
      const written = this.pinned([...state.pins.byData.of(dataKey(mounted)).values()]);
      const filled = named(
        nodesWith(state, mounted).filter((node) => stocked.has(node.id) && holdsData(state, node, mounted)),
      );
      return [
        ...this.want('must', mounted, written.size > 0 ? written : filled),
        ...this.want('likes', mounted, stocked),
      ];
    }
    const home = this.spreads ? composeHomeOf(state, mounted) : undefined;
    if (home && stocked.has(home.id)) return this.want('must', mounted, named([home]));
    // Berth knows what was written under a pin. Of a volume that is merely there, it knows the name.
    const written = this.open(seat, mounted, this.pinned(this.holdersOf(mounted).pins));
    if (written.size > 0) return this.want('must', mounted, this.inTurn(seat, mounted, written));
    const shared = this.spreads ? new Map() : this.pinned(this.holdersOf(mounted).pins);
    return [
      ...this.found('must', seat, mounted, this.open(seat, mounted, stocked)),
      ...this.want('likes', mounted, shared),
    ];
  }

  private ofPath(seat: Seat, mounted: Mounted): Want[] {
    const { state } = this;
    const sticks = mounted.writes && (mounted.sticky ?? !isSharedOn(state, undefined, mounted));
    const { pins } = this.holdersOf(mounted);
    const left = pins.filter((pin) => !state.services.get(pin.service) && isLocalOn(state, pin.nodeId, mounted));
    const inherited = sticks ? this.open(seat, mounted, this.pinned(left)) : new Map();
    if (inherited.size > 0) return this.want('must', mounted, this.inTurn(seat, mounted, inherited));

    const ranWithIt = seat.tasks.filter(
      (task) => hadContainer(task) && mountsOf(task.spec, seat.base).some((own) => dataKey(own) === dataKey(mounted)),
    );
    // A folder that would pin the slot and doesn't has been let go of, and the slot begins again.
    const earlier = ranWithIt
      .flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? [])
      .filter(({ id }) => !pinsOn(state, id, mounted));
    const onRemovedNodes = pins.filter((pin) => !state.nodes.get(pin.nodeId) && (pin.isLastCopy || !sticks));
    // A disk that is not mounted may turn out to have an empty folder.
    const sources = this.sourcesOf(mounted, sticks, earlier).filter(
      ({ id }) => onRemovedNodes.length === 0 || !storageOn(state, id, mounted)?.isUnmounted,
    );
    const having = nodesWith(state, mounted);
    const liked = [
      ...this.want('likes', mounted, having.length === state.nodes.size ? new Map() : named(having)),
      ...this.want('likes', mounted, this.spreads ? new Map() : this.pinned(pins)),
    ];
    if (sources.length === 0) {
      const waitedFor = this.want('must', mounted, this.pinned(onRemovedNodes));
      return [...waitedFor, ...this.want('exists', mounted, named(earlier)), ...liked];
    }
    // Each replica writes to a folder of its own node.
    if (sticks && this.spreads && earlier.length === 0) return this.want('likes', mounted, named(sources));
    const isChoice = sticks && sources.filter(({ id }) => !storageOn(state, id, mounted)?.isFile).length > 1;
    return this.want('must', mounted, named([...sources, ...earlier])).map((want) => ({ ...want, isChoice }));
  }

  /** The nodes on which a path leads to its files, for a slot that has run with it on the `earlier` ones. */
  private sourcesOf(mounted: Mounted, sticks: boolean, earlier: Node[]): Node[] {
    const { state, spec } = this;
    const isCounted = ({ id }: Node): boolean => !state.pins.unpinnedAt(id, mounted)?.services.includes(spec.service);
    const filled = nodesWith(state, mounted).filter((node) => isCounted(node) && holdsData(state, node, mounted));
    const shareOn = ({ id }: Node): string | undefined => storageOn(state, id, mounted)?.share;
    const used = earlier.flatMap((node) => shareOn(node) ?? []).at(-1);
    const shares = filled.filter(
      (node) => isNetworkedOn(state, node.id, mounted) && (used ?? shareOn(node)) === shareOn(node),
    );
    // Beside a share, files on a node's own disk are what was written while that was not mounted. An older agent can't tell.
    const unknown = filled.filter(({ id }) => !storageOn(state, id, mounted));
    if (!sticks && (used !== undefined || shares.some((node) => isEligible(state, spec, node))))
      return [...shares, ...(mounted.isLifted || !mounted.writes ? unknown : []), ...earlier];
    const writerOn = ({ id }: Node): Pin | undefined => state.pins.anyAt(id, mounted);
    if (sticks) {
      // The same program with the same path on another node is another instance of it.
      const isAnotherInstance = (node: Node): boolean => {
        const image = state.services.get(writerOn(node)?.service)?.spec.container.image;
        return (
          image !== undefined && imageName(image) === imageName(spec.container.image) && !isEligible(state, spec, node)
        );
      };
      const own = filled.filter((node) => !isAnotherInstance(node));
      return own.length > 0 ? own : nodesWithUnmounted(state, mounted).filter(isCounted);
    }
    // What a writer has made on another node is not the library that this slot has been reading.
    const isSameLibrary = (node: Node): boolean => earlier.length === 0 || earlier.includes(node) || !writerOn(node);
    // A writer's folder may have been filled since its node last said that it was empty.
    const written = mounted.writes
      ? []
      : this.holdersOf(mounted).pins.flatMap(({ nodeId }) => state.nodes.get(nodeId) ?? []);
    const local = filled.length > 0 ? filled : [...written, ...nodesWithUnmounted(state, mounted)].filter(isCounted);
    return local.length > 0 ? [...local.filter(isSameLibrary), ...earlier] : [];
  }

  private pinned(pins: Pin[]): Map<string, string> {
    return new Map(pins.map(({ nodeId, nodeName }) => [nodeId, nodeName]));
  }

  private holdersOf(mounted: Mounted): Holders {
    let holders = this.holders.get(dataKey(mounted));
    if (!holders) {
      const all = [...this.state.pins.byData.of(dataKey(mounted)).values()];
      const isSibling = ({ service, isLastCopy }: Pin): boolean =>
        this.spreads && !isLastCopy && this.family.has(service);
      holders = {
        pins: all.filter((pin) => !isSibling(pin)),
        siblings: new Set(all.filter(isSibling).map(({ nodeId }) => nodeId)),
      };
      this.holders.set(dataKey(mounted), holders);
    }
    return holders;
  }

  /** Without the copies that are another replica's, or out of bounds. */
  private open(seat: Seat, mounted: Mounted, nodes: Map<string, string>): Map<string, string> {
    const { state, spec } = this;
    const claim = serviceClaim(spec.service);
    const isOneForAll = this.spreads && !isPerSlot(spec, mounted);
    const isSiblings = (id: string): boolean =>
      this.holdersOf(mounted).siblings.has(id) ||
      (state.ledger.on(id).get(claim) ?? 0) > (slotClaims(seat.tasks, id).get(claim) ?? 0);
    return new Map(
      [...nodes].filter(
        ([id]) => !(isOneForAll && isSiblings(id)) && !this.isOutOfBounds(state.nodes.get(id), mounted),
      ),
    );
  }

  /** A service that it was found unable to be with has the data there. The deploy has warned that each gets its own. */
  private isOutOfBounds(node: Node | undefined, mounted: Mounted): boolean {
    const { state, spec } = this;
    const rivals = groupsOf(state, spec.stack)
      .splits.flatMap(({ sharing: { services } }) =>
        services.some(({ name }) => name === spec.service) ? services : [],
      )
      .filter(({ name }) => !this.family.has(name));
    if (!node || rivals.length === 0) return false;
    const isThere = (name: string): boolean =>
      this.holdersOf(mounted).pins.some(({ nodeId, service }) => nodeId === node.id && service === name) ||
      state.ledger.on(node.id).has(serviceClaim(name));
    return rivals.some((rival) => isThere(rival.name) && !(isPerNode(rival) && isEligible(state, spec, node)));
  }

  /** As many replicas wait as there are copies for them. The others start afresh, as they would have. */
  private inTurn(seat: Seat, mounted: Mounted, nodes: Map<string, string>): Map<string, string> {
    const { state, spec } = this;
    if (!this.spreads || nodes.size === 0 || isPerSlot(spec, mounted)) return nodes;
    let ahead = 0;
    for (const task of state.pendingByService.of(spec.service).values()) {
      const base = baseOf(task);
      if (Number(base) < Number(seat.base) && !state.pins.get(spec.service, base, mounted)) ahead++;
      if (ahead >= nodes.size) return new Map();
    }
    return nodes;
  }
}
