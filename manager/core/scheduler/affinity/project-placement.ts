import { isAnswering } from '../../state/queries.ts';
import type { Node } from '../../state/records.ts';
import { relocationKey, type State } from '../../state/state.ts';
import { ENOUGH_NODES } from '../eligibility.ts';
import type { Affinity } from '../filter.ts';
import { type Reservation, reservationsOf } from '../filters/resources.ts';
import { judgeOf } from '../judge.ts';
import { Ranking } from '../ranking.ts';
import type { ColocationTarget } from './colocation.ts';
import { boundNodesOf, type Component, objectionTo, readComponent } from './components.ts';
import { distinctScores, onlyOn } from './data-affinity.ts';
import type { ComponentDefinition, Project } from './projects.ts';
import { TrialPlacement } from './trial-placement.ts';

/** How many nodes a split compares, to find the one that takes the most components. */
const SPLIT_CANDIDATES = 4;
/** A node that has refused this many components in a row is assumed to be full. */
const MAX_REFUSALS = 16;

const SET_FREE = 'x-berth.together: false on the service lets it run elsewhere';

/** The node chosen for a component. Its tasks go there or wait. */
export interface Destination {
  rule: Affinity;
  nodeId: string;
  /** The id of the node that the project is leaving. The tasks still there follow once this component has started. */
  leaves?: string | undefined;
}

/** What a project's placement needs to know about other stacks. */
export interface OtherStacks {
  /** The id of the node that a colocation target is on, or is going to. */
  nodeOf(colocationTarget: ColocationTarget): string | undefined;
  /** The nodes of other stacks' services that must be with this project. The node with the most comes first. */
  nodesOfServicesWith(project: Project): Node[];
  /** Those of these services whose own project has data on the node where they run, so that they can't move. */
  servicesHeldWith(project: Project): { service: string; nodeId: string }[];
}

/** Whether a node takes new tasks: it is active, and its agent answers. */
export function takesNewTasks(state: State, node: Node | undefined): boolean {
  return node?.availability === 'active' && isAnswering(state, node.id);
}

/** The total reservations of the components' slots. Groups are left out, so the total is a lower bound. */
function reservedBy(components: Component[]): Reservation[] {
  const sums = new Map<string, Reservation>();
  for (const { service } of components.flatMap(({ memberSlots, group }) => (group ? [] : memberSlots))) {
    for (const each of reservationsOf(service.spec))
      sums.set(each.claim, { ...each, amount: each.amount + (sums.get(each.claim)?.amount ?? 0) });
  }
  return [...sums.values()];
}

/** The distinct nodes of a list, the most frequent first. */
export function mostFrequentFirst(nodes: Node[]): Node[] {
  const counts = new Map<Node, number>();
  for (const node of nodes) counts.set(node, (counts.get(node) ?? 0) + 1);
  return [...counts].sort(([a, x], [b, y]) => y - x || (a.name < b.name ? -1 : 1)).map(([node]) => node);
}

/**
 * Chooses a node for each component of a project that has a pending task. It is valid until the state changes. The
 * first of these cases that applies decides:
 * 1. The project's data is on an unavailable node: the component waits for that node (`holdForData`).
 * 2. Another stack needs the project on an unavailable node: it waits too (`holdForOthers`).
 * 3. It fits no node: it is left to the scheduler (`fitsSomewhere`).
 * 4. It fits where the project runs: it stays there (`stay`).
 * 5. Another node suits the whole project: it goes there, and the rest follows (`nodeToMoveTo`).
 * 6. Otherwise the project is split over as few nodes as a greedy search finds (`split`).
 */
export class ProjectPlacement {
  readonly components: Component[];
  readonly byDefinition: Map<ComponentDefinition, Component>;
  private readonly state: State;
  private readonly project: Project;
  private readonly otherStacks: OtherStacks;
  private readonly trial: TrialPlacement;
  /** The nodes that the project runs on or is going to, the one with the most components first. */
  readonly nodes: Node[];
  private readonly destinations = new Map<ComponentDefinition, Destination>();

  /**
   * With `isDryRun` it chooses no nodes, and treats the room that the project holds as free. Use that to ask where the
   * whole project would fit.
   */
  constructor(state: State, project: Project, otherStacks: OtherStacks, isDryRun = false) {
    this.state = state;
    this.project = project;
    this.otherStacks = otherStacks;
    this.components = project.components.flatMap((definition) => readComponent(state, definition) ?? []);
    this.byDefinition = new Map(this.components.map((each) => [each.definition, each]));
    this.nodes = mostFrequentFirst(this.components.flatMap(({ node }) => node ?? []));
    const placing = this.components.filter(({ pending }) => isDryRun || pending.length > 0);
    this.trial = new TrialPlacement(
      state,
      placing.flatMap(({ memberSlots }) => memberSlots),
    );
    for (const component of this.components) this.colocate(component);
    if (!isDryRun) this.choose(placing);
  }

  /** Undefined if the service has no pending task, no node can take it, or its own data rule makes it wait. */
  destinationOf(service: string): Destination | undefined {
    const definition = this.project.byService.get(service);
    return definition && this.destinations.get(definition);
  }

  obstacleOn(node: Node, components: Component[]): string | undefined {
    return objectionTo(node, components) ?? this.trial.obstacle(node, components);
  }

  fits(node: Node, components: Component[]): boolean {
    return !objectionTo(node, components) && this.trial.fits(node, components);
  }

  /**
   * The best node that takes all the components: one that the project or its dependents are on, else the best ranked.
   */
  nodeForAll(components: Component[], isLeftOut: (node: Node) => boolean): Node | undefined {
    const { state, project, otherStacks, trial } = this;
    const reserved = reservedBy(components);
    // Comparing totals first avoids running the filters for each component on each node that is too small.
    const isLargeEnough = ({ id, fingerprint }: Node): boolean =>
      reserved.every(
        ({ claim, amount, capacity }) => amount + (trial.takenOn(id).get(claim) ?? 0) <= capacity(fingerprint),
      );
    const suits = (node: Node): boolean =>
      !isLeftOut(node) && takesNewTasks(state, node) && isLargeEnough(node) && this.fits(node, components);
    return (
      [...this.nodes, ...otherStacks.nodesOfServicesWith(project)].find(suits) ?? this.ranked(components, suits, 1)[0]
    );
  }

  /** Up to `count` accepted nodes: first those with most of the components' data, then in the scheduler's ranking. */
  private ranked(components: Component[], accepts: (node: Node) => boolean, count: number): Node[] {
    const { state } = this;
    const [spec, ...companions] = components.flatMap(({ memberSlots }) =>
      memberSlots.map(({ service }) => service.spec),
    );
    if (!spec) return [];
    const scores = new Map<string, number>();
    for (const [id, score] of components.flatMap((each) => [...each.scores]))
      scores.set(id, (scores.get(id) ?? 0) + score);
    const found: Node[] = [];
    for (const score of distinctScores(scores)) {
      const nodes =
        scores.size > 0 ? [...state.nodes.values()].filter(({ id }) => (scores.get(id) ?? 0) === score) : undefined;
      const ranking = new Ranking(state, spec, nodes, companions);
      while (found.length < count) {
        const node = ranking.take((each) => !found.includes(each) && accepts(each));
        if (!node) break;
        found.push(node);
      }
    }
    return found;
  }

  /**
   * Holds a component to the node of its colocation target. If it doesn't fit there it gets no such rule and runs
   * elsewhere, and a warning or its agent reports the problem.
   */
  private colocate(component: Component): void {
    const { colocationTarget, members } = component.definition;
    const node = colocationTarget && this.state.nodes.get(this.otherStacks.nodeOf(colocationTarget));
    if (!colocationTarget || !node) return;
    const isThere = component.node === node && component.pending.length === 0;
    const suits = (): boolean =>
      isAnswering(this.state, node.id) ? this.fits(node, [component]) : !objectionTo(node, [component]);
    if (!isThere && !suits()) return;
    const { name } = colocationTarget.service;
    const need =
      colocationTarget.kind === 'proxy'
        ? `has labels for ${name}, which sees only the containers on ${node.name}`
        : `shares the network of ${name} on ${node.name}`;
    component.rules.push(onlyOn(node.id, `${members[0]?.name} ${need}`));
  }

  /**
   * Makes the components wait for an unavailable `origin` if another stack's service needs this project and is pinned
   * there. If the project moved, that service would come back without it. Returns the components that don't wait.
   */
  private holdForOthers(origin: string | undefined, components: Component[]): Component[] {
    const node = this.state.nodes.get(origin);
    const isAway = node && !takesNewTasks(this.state, node) && components.length > 0;
    const held = isAway && this.otherStacks.servicesHeldWith(this.project).find(({ nodeId }) => nodeId === origin);
    if (!held) return components;
    const rule = onlyOn(
      node.id,
      `it must share a node with ${held.service}, which stays with its data on ${node.name}`,
    );
    const waiting = components.filter((each) => !objectionTo(node, [each]));
    for (const { definition } of waiting) this.destinations.set(definition, { nodeId: node.id, rule });
    return components.filter((each) => !waiting.includes(each));
  }

  private choose(placing: Component[]): void {
    const [main] = this.nodes;
    // A project that is split already is decided component by component, by the node that each component last ran on.
    const byOrigin = new Map<string | undefined, Component[]>();
    for (const component of placing) {
      const origin = component.lastNodeId ?? main?.id;
      if (!byOrigin.get(origin)?.push(component)) byOrigin.set(origin, [component]);
    }
    // Everything that waits or stays is settled first, so that the moves don't take its room.
    const unsettled = [...byOrigin].map(([origin, components]) => {
      const current = this.nodes.find(({ id }) => id === origin);
      const free = this.holdForOthers(origin, this.holdForData(origin, components)).filter((each) =>
        this.fitsSomewhere(each, current),
      );
      const stays = current && !this.hasFailedOn(current, free) && this.stay(current, free);
      return { origin, current, components: stays ? [] : free };
    });
    for (const { origin, current, components } of unsettled) {
      if (components.length === 0) continue;
      // If the components' data is on a node that the project has left, the rest of the project goes back with them.
      const base = current ?? (components.some(boundNodesOf) ? main : undefined);
      const node = this.nodeToMoveTo(components, current, base);
      const left = base && base !== node ? base.id : origin;
      if (node) this.send(components, node, node.id === left ? undefined : left);
      else this.split(components, current);
    }
  }

  /** A node for components that can't stay on `current`. If possible, it also takes what still runs on `base`. */
  private nodeToMoveTo(components: Component[], current: Node | undefined, base: Node | undefined): Node | undefined {
    const suits = (node: Node | undefined): boolean => node !== undefined && this.fits(node, components);
    if (!current && takesNewTasks(this.state, base) && suits(base)) return base;
    const rest = this.components.filter(({ node, pending }) => base && node === base && pending.length === 0);
    const all = [...components, ...rest];
    const untried = this.nodeForAll(all, (node) => node === current || this.hasFailedOn(node, components));
    // Nodes where the components have failed come last. If `current` still fits them, `split` keeps them there.
    return untried ?? (suits(current) ? undefined : this.nodeForAll(all, (node) => node === current));
  }

  /**
   * While one component waits for the unavailable node that has its data, the components that ran with it wait too. So
   * do those that were about to follow it there, unless they still run. Returns the components that don't wait.
   */
  private holdForData(origin: string | undefined, components: Component[]): Component[] {
    const { state } = this;
    const leaving = [...state.relocatedTasks.of(relocationKey(this.project.stack, origin)).values()];
    const goingTo = leaving.flatMap(({ nodeId, upAtMs }) => (upAtMs === undefined ? [nodeId] : []));
    for (const holder of this.components) {
      const bound = boundNodesOf(holder) ?? [];
      const nodeId = origin === undefined ? bound[0] : bound.find((id) => id === origin || goingTo.includes(id));
      if (nodeId === undefined || bound.some((id) => takesNewTasks(state, state.nodes.get(id)))) continue;
      const node = state.nodes.get(nodeId);
      const cause = holder.rules.find(({ nodeIds }) => nodeIds?.has(nodeId))?.reason;
      const rule = onlyOn(nodeId, `it stays with the rest of ${this.project.stack}, and ${cause}`, SET_FREE);
      const waits = (each: Component): boolean =>
        (origin === undefined || origin === nodeId || !each.node) &&
        (boundNodesOf(each)?.includes(nodeId) ?? true) &&
        each.memberSlots.every(
          ({ service }) =>
            !node || judgeOf(state, service.spec).eligibility().of(state.nodeIndex.numberOf(nodeId)) !== false,
        );
      for (const each of components.filter(waits)) {
        const own = each.rules.find(({ nodeIds }) => nodeIds?.size === 1 && nodeIds.has(nodeId));
        // A component that waits for its own data has that rule already, with a better message.
        if (own?.filter !== 'data') this.destinations.set(each.definition, { nodeId, rule: own ?? rule });
      }
      return components.filter((each) => !waits(each));
    }
    return components;
  }

  /** A component that fits no node must not hold the project back. The scheduler reports what it lacks. */
  private fitsSomewhere(component: Component, current: Node | undefined): boolean {
    const { state } = this;
    if (current && (!isAnswering(state, current.id) || this.fits(current, [component]))) return true;
    for (const node of state.nodes.values())
      if (takesNewTasks(state, node) && this.fits(node, [component])) return true;
    return false;
  }

  private hasFailedOn({ id }: Node, components: Component[]): boolean {
    return components.some(({ pending }) => pending.some(({ retry }) => retry?.nodeIds.includes(id)));
  }

  /**
   * Keeps the components on the project's node, if it suits them. A paused or silent node is waited for: only a node
   * that is unsuitable makes a project move.
   */
  private stay(current: Node, components: Component[]): boolean {
    const isSilent = !isAnswering(this.state, current.id);
    if (isSilent ? objectionTo(current, components) : !this.fits(current, components)) return false;
    this.send(components, current);
    return true;
  }

  private send(components: Component[], node: Node, leaves?: string): void {
    this.trial.take(node, components);
    if (!this.nodes.includes(node)) this.nodes.push(node);
    const rule = onlyOn(node.id, `it stays with the rest of ${this.project.stack} on ${node.name}`, SET_FREE);
    for (const { definition } of components) this.destinations.set(definition, { rule, nodeId: node.id, leaves });
  }

  /** The components that would fit on a node together, taken greedily in order. It reserves nothing. */
  private takenBy(node: Node, components: Component[]): Component[] {
    const taken: Component[] = [];
    let refusals = 0;
    this.trial.dryRun(() => {
      for (const component of components) {
        if (objectionTo(node, [component])) continue;
        if (this.trial.take(node, [component])) {
          taken.push(component);
          refusals = 0;
        } else if (++refusals === MAX_REFUSALS) break;
      }
    });
    return taken;
  }

  /**
   * Fills the nodes that the project is on, and then repeatedly the node that takes the most of what is left. The
   * components with the fewest possible nodes go first.
   */
  private split(components: Component[], current: Node | undefined): void {
    const { state } = this;
    const choiceOf = (component: Component): number =>
      component.node
        ? -1
        : Math.min(
            boundNodesOf(component)?.length ?? Infinity,
            ...component.memberSlots.map(({ service }) =>
              judgeOf(state, service.spec).eligibility().count(ENOUGH_NODES),
            ),
          );
    let left = components
      .map((component) => ({ component, choice: choiceOf(component) }))
      .sort((a, b) => a.choice - b.choice)
      .map(({ component }) => component);
    const settle = (node: Node, taken: Component[]): void => {
      if (taken.length > 0) this.send(taken, node);
      left = left.filter(({ definition }) => !this.destinations.has(definition));
    };
    for (const node of new Set([
      ...(current ? [current] : []),
      ...this.nodes.filter((each) => takesNewTasks(state, each)),
    ]))
      settle(node, this.takenBy(node, left));
    for (let first = left[0]; first; first = left[0]) {
      const alone = [first];
      const nodes = this.ranked(
        alone,
        (node) => takesNewTasks(state, node) && this.fits(node, alone),
        SPLIT_CANDIDATES,
      );
      const [best] = nodes
        .map((node) => ({ node, taken: this.takenBy(node, left) }))
        .sort((a, b) => b.taken.length - a.taken.length);
      if (best) settle(best.node, best.taken);
      else left.shift();
    }
  }
}
