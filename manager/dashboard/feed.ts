import type { OverviewLine } from '../../shared/api/overview.ts';
import { fullName } from '../../shared/model/image-reference.ts';
import type { Change, Node } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { isInOverview, overviewNode, overviewServices, overviewTask } from '../core/views/overview.ts';
import { Reasons } from '../core/views/reasons.ts';

/** One line is all that the manager buffers for a client that has stopped reading. */
export const RECORDS_PER_LINE = 1000;
/** A client is cut off when its unsent names outnumber the cluster's records by this much. */
export const MAX_BACKLOG = 100_000;

function unreachableFrom(node: Node | undefined): string[] {
  return node?.fingerprint.clusterNetwork?.unreachablePeers ?? [];
}

/**
 * Tracks what one client of the overview has yet to be sent. It keeps only names, and reads each record when it is
 * sent.
 */
export class Feed {
  private readonly state: State;
  private readonly stale = { nodes: new Set<string>(), services: new Set<string>(), tasks: new Set<string>() };
  /** The names being sent now. What changes meanwhile waits for the next round, so that each round ends. */
  private round = { nodes: [] as string[], services: [] as string[], tasks: [] as string[] };
  /**
   * The services that have a reason, with their views as last sent. They are checked in every round, since a change
   * anywhere can alter a reason, for example by freeing room on a node.
   */
  private readonly withReason = new Map<string, string>();
  private lastEvent: number | undefined;

  constructor(state: State) {
    this.state = state;
    for (const name of state.nodesByName.keys()) this.stale.nodes.add(name);
    for (const name of state.services.keys()) this.stale.services.add(name);
    for (const task of state.tasks.values()) if (isInOverview(task)) this.stale.tasks.add(task.id);
  }

  get isOverrun(): boolean {
    const { stale, state } = this;
    const waiting = stale.nodes.size + stale.services.size + stale.tasks.size;
    return waiting > state.nodes.size + state.services.size + state.tasks.size + MAX_BACKLOG;
  }

  noteChange(change: Change): void {
    const { stale, state } = this;
    if (change.kind === 'node') {
      for (const node of [change.before, change.after]) if (node) stale.nodes.add(node.name);
      this.noteNode(change.key);
      this.noteLinks(change);
    } else if (change.kind === 'addressPlan') {
      if (change.before?.encryption !== change.after?.encryption)
        for (const name of state.nodesByName.keys()) stale.nodes.add(name);
    } else if (change.kind === 'service') {
      // The services that share a standby all show its settings.
      for (const name of [change.key, ...(state.volumes.standbyOf(change.key)?.services ?? [])])
        stale.services.add(name);
      if (change.before?.spec !== change.after?.spec)
        for (const { id } of state.tasksOf(change.key)) stale.tasks.add(id);
    } else if (change.kind === 'standby' || change.kind === 'volumeMove') {
      for (const record of [change.before, change.after])
        for (const name of record?.services ?? []) stale.services.add(name);
    } else if (change.kind === 'imageCheck') {
      for (const { name, spec } of state.services.values())
        if (fullName(spec.container.image) === change.key) stale.services.add(name);
    } else if (change.kind === 'event') {
      // Only an event shows that a service's decisions got stuck, or resumed: its record doesn't change.
      if (change.after?.service && change.after.type.startsWith('decision.')) stale.services.add(change.after.service);
    } else if (change.kind === 'task') {
      for (const task of [change.before, change.after]) {
        if (!task || !isInOverview(task)) continue;
        stale.tasks.add(task.id);
        stale.services.add(task.spec.service);
        const node = state.nodes.get(task.nodeId);
        if (node) stale.nodes.add(node.name);
      }
    }
  }

  /** A node's presence decides the condition of its tasks, and so of their services. */
  noteNode(id: string): void {
    const { stale, state } = this;
    const node = state.nodes.get(id);
    if (node) stale.nodes.add(node.name);
    for (const task of state.tasksByNode.of(id).values()) {
      if (!isInOverview(task)) continue;
      stale.tasks.add(task.id);
      stale.services.add(task.spec.service);
    }
  }

  /** The next line, or undefined if nothing has changed. */
  next(nowMs: number): OverviewLine | undefined {
    const { state } = this;
    const isNewRound = !this.hasMore;
    if (isNewRound) this.beginRound();
    const nodes = this.round.nodes.splice(0, RECORDS_PER_LINE);
    const services = this.round.services.splice(0, RECORDS_PER_LINE - nodes.length);
    const tasks = this.round.tasks.splice(0, RECORDS_PER_LINE - nodes.length - services.length);
    const reasons = new Reasons(state);
    const line: OverviewLine = {
      nodes: [],
      services: this.changedServices(services, nowMs),
      tasks: [],
      removed: { nodes: [], services: services.filter((name) => !state.services.get(name)), tasks: [] },
      lastEvent: state.lastEventSequence,
      more: this.hasMore,
    };
    for (const name of nodes) {
      const node = state.nodesByName.get(name);
      if (node) line.nodes.push(overviewNode(state, node));
      else line.removed.nodes.push(name);
    }
    for (const id of tasks) {
      const task = state.tasks.get(id);
      if (task && isInOverview(task)) line.tasks.push(overviewTask(state, task, reasons));
      else line.removed.tasks.push(id);
    }
    const told = nodes.length + tasks.length + line.services.length + line.removed.services.length;
    if (isNewRound && !line.more && told === 0 && this.lastEvent === line.lastEvent) return undefined;
    this.lastEvent = line.lastEvent;
    return line;
  }

  /** A broken path shows on the node that reports it and on the other end's services, while both nodes are ready. */
  private noteLinks({ key, before, after }: Change<'node'>): void {
    for (const node of [before, after]) for (const id of unreachableFrom(node)) this.noteNode(id);
    if (before?.status === after?.status) return;
    for (const node of this.state.nodes.values())
      if (unreachableFrom(node).includes(key)) this.stale.nodes.add(node.name);
  }

  private get hasMore(): boolean {
    return Object.values(this.round).some((names) => names.length > 0);
  }

  private beginRound(): void {
    const { nodes, services, tasks } = this.stale;
    for (const name of this.withReason.keys()) services.add(name);
    this.round = { nodes: [...nodes], services: [...services], tasks: [...tasks] };
    for (const names of [nodes, services, tasks]) names.clear();
  }

  private changedServices(names: string[], nowMs: number): OverviewLine['services'] {
    const { state, withReason } = this;
    const before = new Map(names.map((name) => [name, withReason.get(name)]));
    for (const name of names) withReason.delete(name);
    const services = names.flatMap((name) => state.services.get(name) ?? []);
    return overviewServices(state, services, nowMs).filter((view) => {
      if (view.reason === null) return true;
      // A lag that has only grown is no change, since the client counts it on.
      withReason.set(view.name, JSON.stringify({ ...view, standby: { ...view.standby, lagMs: null } }));
      return withReason.get(view.name) !== before.get(view.name);
    });
  }
}
