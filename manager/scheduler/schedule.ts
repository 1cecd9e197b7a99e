import { holdsRoom } from '../state/queries.ts';
import type { Node, Retry, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Turn } from '../turn.ts';
import type { Work } from '../work.ts';
import { type Judge, judgeOf } from './judge.ts';
import { Ranking } from './ranking.ts';

const FIRST_RETRY_DELAY_MS = 500;
const MAX_RETRY_DELAY_MS = 120_000;

/** None after a first failure, which another node may not share. Then it doubles. */
function retryDelayMs({ count }: Retry): number {
  return count <= 1 ? 0 : Math.min(MAX_RETRY_DELAY_MS, FIRST_RETRY_DELAY_MS * 2 ** (count - 2));
}

function nodesOf(state: State, ids: Iterable<string | undefined>): Node[] {
  return [...ids].flatMap((id) => state.nodes.get(id) ?? []);
}

/** The nodes that a task may go to at all. */
export function candidatesFor(state: State, service: Service, task: Task): Node[] {
  return service.mode === 'global' ? nodesOf(state, [task.slot]) : [...state.nodes.values()];
}

/** Where the task that this one replaces is, with its volumes and most of its image. */
function homeOf(state: State, task: Task): Node[] {
  if (task.replaces === undefined && task.desired !== 'ready') return [];
  const slotTasks = state.slotTasks(task.spec.service, task.slot);
  const before = slotTasks.findLast((mate) => mate.id === task.replaces || holdsRoom(mate));
  return nodesOf(state, [before?.nodeId]);
}

function assign(state: State, judge: Judge, task: Task, node: Node): void {
  const grants = judge.grants(judge.offer(node, task));
  state.tasks.put({ ...task, nodeId: node.id, grants, status: { state: 'assigned' }, unplacedAtMs: undefined });
}

/** Places tasks of one service, looking only at `nodes` for those that have no node of their own to go to. */
function place(turn: Turn, service: Service, tasks: Task[], nodes: () => Node[]): void {
  const { state } = turn;
  const judge = judgeOf(state, service.spec);
  const fits = (node: Node, task?: Task): boolean => judge.refusal(judge.offer(node, task)) === undefined;

  // Those that stay where they are go first, so that the ranking counts them.
  const homeless = tasks.filter((task) => {
    const own = service.mode === 'global' ? candidatesFor(state, service, task) : homeOf(state, task);
    const home = own.find(
      (node) => fits(node, task) && (service.mode === 'global' || !task.retry?.nodeIds.includes(node.id)),
    );
    if (home) assign(state, judge, task, home);
    return !home;
  });

  // Tasks that have failed on the same nodes share a ranking, which leaves those nodes for last.
  const byFailures = new Map<string, Task[]>();
  for (const task of homeless) {
    const key = task.retry?.nodeIds.toSorted().join() ?? '';
    const group = byFailures.get(key);
    if (group) group.push(task);
    else byFailures.set(key, [task]);
  }
  for (const [key, group] of byFailures) {
    const failedOn = new Set(key.split(','));
    const untried = service.mode === 'global' ? [] : nodes().filter((node) => !failedOn.has(node.id));
    const ranking = new Ranking(turn, service.spec, untried);
    for (const task of group) {
      const node = ranking.take(fits) ?? nodesOf(state, task.retry?.nodeIds ?? []).find((tried) => fits(tried, task));
      if (node) assign(state, judge, task, node);
      else if (task.unplacedAtMs === undefined) state.tasks.put({ ...task, unplacedAtMs: turn.nowMs });
    }
  }
}

/** Gives pending tasks a node. One that found none before is tried again only on the nodes that have changed. */
export function schedule(turn: Turn, work: Work): void {
  const { state } = turn;
  const changed = nodesOf(state, new Set([...work.nodes, ...work.roomier]));
  for (const name of [...state.pendingByService.names()]) {
    const service = state.services.get(name);
    if (!service || !(changed.length > 0 || work.services.has(name) || work.slots.has(name))) continue;
    const fresh: Task[] = [];
    const waiting: Task[] = [];
    for (const task of state.pendingByService.of(name).values()) {
      if (task.unplacedAtMs !== undefined) waiting.push(task);
      else if (!task.retry || turn.hasWaited(name, task.retry.sinceMs, retryDelayMs(task.retry))) fresh.push(task);
    }
    if (changed.length > 0) place(turn, service, waiting, () => changed);
    place(turn, service, fresh, () => [...state.nodes.values()]);
  }
}
