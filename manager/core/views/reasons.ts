// Why a task is not up, and what went wrong with an update, in the words that `ps`, `ls` and `why` show.

import { UNRELEASED } from '../../../shared/model/task.ts';
import { awaitedBy } from '../orchestrator/dependencies.ts';
import { Affinities } from '../scheduler/affinity/affinities.ts';
import type { Offer, TaskAffinity } from '../scheduler/filter.ts';
import { type Judge, judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { candidatesFor } from '../scheduler/schedule.ts';
import { baseOf, holdsRoom, isPerNode, isStopping, isWanted } from '../state/queries.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { stuckReason } from '../state/stuck.ts';
import { listInWords } from '../storage/messages.ts';
import { describe } from '../storage/mounts.ts';
import { disconnectRuleOf, formerWriter, lostWriter, solelyWritten } from '../storage/writers.ts';
import { explainAffinityWait } from './affinity-waits.ts';
import { withoutHeldAdvice } from './restore-hold.ts';

export const NO_MATCHING_NODE = 'no available node matches this global service';

type Wording = (judge: Judge, offers: Offer[]) => string;

/**
 * Whether a task's stored status can be believed. What a silent node last reported can't, nor what a backup says of a
 * task that its node no longer has.
 */
export function isStatusKnown(state: State, task: Task): boolean {
  return state.presenceOf(task.nodeId) === 'heard' && !state.isGone(task);
}

/** Whether a task is known to be up. */
export function isServing(state: State, task: Task | undefined): boolean {
  return task?.status.up === true && isStatusKnown(state, task);
}

/** What went wrong with a service's latest update, if anything did. */
export function updateMessage({ update }: Service): string | undefined {
  if (!update?.failure) return undefined;
  if (update.state === 'paused') return `the ${update.kind} is paused: ${update.failure.message}`;
  return `the update ${update.state === 'completed' ? 'was' : 'is being'} rolled back: ${update.failure.message}`;
}

export function updateWarnings({ name, update }: Service): string[] {
  if (!update?.stopFirst) return [];
  return [`${name}: start-first has no room to overlap, so it goes stop-first (${update.stopFirst})`];
}

/**
 * Explains why tasks are not up. Why a task has no node is worked out on request and never stored, so it can't be
 * stale. An instance caches its answers, so use it for one read of the state only.
 */
export class Reasons {
  private readonly state: State;
  private readonly summaries = new Map<string, string>();
  private readonly causes = new Map<string, string>();
  private readonly affinities: Affinities;

  constructor(state: State) {
    this.state = state;
    this.affinities = new Affinities(state);
  }

  /** The reason to show beside a task, if there is one. */
  of(task: Task): string | undefined {
    const reason = this.withAdvice(task);
    return reason && withoutHeldAdvice(this.state, reason);
  }

  /** A task's reason, and what the user can do about it. The first case that applies wins. */
  private withAdvice(task: Task): string | undefined {
    const { status, retry } = task;
    const node = this.state.nodes.get(task.nodeId);
    if (status.reason?.startsWith(UNRELEASED)) return status.reason;
    if (!isWanted(task)) return (status.state === 'failed' && status.reason) || task.stopReason;
    if (task.unplacedAtMs !== undefined) return this.unplaced(task);
    if (node && this.state.isGone(task)) return `${node.name} doesn't run this task's container`;
    if (node && holdsRoom(task) && this.state.presenceOf(node.id) !== 'heard') return this.unheard(task, node);
    if (node?.engineLostAtMs !== undefined && holdsRoom(task))
      return `${node.name}: ${status.reason ?? "Docker can't be reached"}`;
    if (status.crashes && status.exitCode === 0)
      return `${status.reason} (if it is meant to end, give it restart: "no")`;
    if (status.state === 'running') return status.reason;
    if (retry && !status.prepared) return retry.reason;
    return (
      status.reason ?? retry?.reason ?? (task.desired === 'ready' && status.prepared ? this.waiting(task) : undefined)
    );
  }

  /** For a task on a silent node: says what, if anything, keeps it from being replaced. */
  private unheard(task: Task, { id, name, status, leftAtMs }: Node): string {
    const { state } = this;
    const service = state.services.get(task.spec.service);
    if (status === 'ready') {
      const wait = service && state.cluster.unheardNodeIds?.includes(id) ? this.dataWait(task, service) : undefined;
      return wait ?? (leftAtMs === undefined ? `${name} is not answering` : `the agent on ${name} was stopped`);
    }
    if (!service || (isPerNode(service) && !service.spec.placement.onDisconnect)) return `${name} is down`;
    const wait = this.dataWait(task, service, `${name} is down`);
    if (wait) return wait;
    const rule = disconnectRuleOf(state, service, task.nodeId);
    if (rule === 'wait') {
      const written = listInWords(solelyWritten(state, service, task.nodeId).map(describe));
      const cause = service.spec.placement.onDisconnect ? '' : `, since the task may still be writing to ${written}`;
      return `${name} is down, and on_disconnect waits for it${cause}; "berth node rm ${name}" gives it up`;
    }
    return rule === 'stop'
      ? `${name} is down, and has to have stopped the task before another starts`
      : `${name} is down`;
  }

  /** Asks where a replacement could go. If the task's data holds that on the same node, says so. */
  private dataWait(task: Task, { spec }: Service, fallback?: string): string | undefined {
    const replacement: Task = { ...task, spec, desired: 'ready' };
    const affinity = this.affinityOf(replacement);
    const hasDataThere = affinity?.rules.some((rule) => rule.filter === 'data' && rule.nodeIds?.has(task.nodeId ?? ''));
    if (!hasDataThere || affinity?.nodeIds?.length !== 1) return undefined;
    return explainAffinityWait(this.state, replacement, affinity) ?? fallback;
  }

  /** For a task that is placed and prepared: says what it waits for before it may start. */
  private waiting(task: Task): string {
    const { state } = this;
    const lost = state.nodes.get(lostWriter(state, task)?.nodeId)?.name;
    if (lost) return `${lost} is down, and an earlier task may still run there; "berth node rm ${lost}" gives it up`;
    const stopping = state.slotTasks(task.spec.service, task.slot).find(isStopping);
    const node = state.nodes.get(stopping?.nodeId);
    if (node) return `waiting for the task that it replaces to stop on ${node.name}`;
    const writer = formerWriter(state, task.spec, baseOf(task));
    if (writer?.oneOff)
      return `waiting for a "berth run" or "berth cp" of ${writer.oneOff.service} to end, which has its data`;
    if (writer)
      return `waiting for ${writer.oneOff ? `"berth run ${writer.oneOff.service}"` : writer.spec.service}, which writes to the same data, to stop on ${state.nodes.get(writer.nodeId)?.name}`;
    const service = state.services.get(task.spec.service);
    return (service && awaitedBy(state, service)) ?? 'ready, and waiting for its turn';
  }

  affinityOf(task: Task): TaskAffinity | undefined {
    return this.affinities.of(task);
  }

  /** A one-word cause for a pending task: the name of the filter that refuses the most nodes. */
  causeOf(task: Task): string {
    const service = this.state.services.get(task.spec.service);
    if (!service || task.unplacedAtMs === undefined) return 'waiting';
    if (explainAffinityWait(this.state, task, this.affinityOf(task))) return 'data';
    return this.judged(service, task, this.causes, (judge, offers) => {
      const counts = new Map<string, number>();
      for (const offer of offers) {
        const name = judge.firstFailingFilter(offer)?.name;
        if (name) counts.set(name, (counts.get(name) ?? 0) + 1);
      }
      return [...counts].sort(([, a], [, b]) => b - a)[0]?.[0] ?? 'no-nodes';
    });
  }

  private unplaced(task: Task): string | undefined {
    const service = this.state.services.get(task.spec.service);
    if (!service) return undefined;
    const stuck = stuckReason(this.state, service.name);
    if (stuck) return stuck;
    const awaited = explainAffinityWait(this.state, task, this.affinityOf(task));
    if (awaited) return `no suitable node (${awaited})`;
    return this.judged(service, task, this.summaries, (judge, offers) => judge.summarize(offers));
  }

  /** Has `word` describe the task's offers on all candidate nodes, and caches the text in `known`. */
  private judged(service: Service, task: Task, known: Map<string, string>, word: Wording): string {
    const { state } = this;
    const affinity = this.affinityOf(task);
    // Pending tasks of one spec get the same answer, unless a task has its own node, predecessor or affinity.
    const key = isPerNode(service) || task.desired === 'ready' || affinity ? task.id : task.spec.id;
    const words =
      known.get(key) ??
      word(
        judgeOf(state, task.spec),
        candidatesFor(state, service, task).map((node) => offerTo(state, node, task, affinity)),
      );
    known.set(key, words);
    return words;
  }
}
