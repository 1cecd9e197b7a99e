import { plural } from '../../../shared/util/quantity.ts';
import type { Grants, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { Eligibility } from './eligibility.ts';
import type { Check, CheckKind, Filter, Objection, Offer, Verdict } from './filter.ts';
import { FILTERS } from './filters/index.ts';

export interface FilterObjection extends Objection {
  filter: string;
}

function mergeGrants(all: Grants | undefined, more: Grants): Grants {
  if (!all && !more.devices) return more;
  const devices = [...(all?.devices ?? []), ...(more.devices ?? [])];
  return {
    address: more.address ?? all?.address,
    network: more.network ?? all?.network,
    node: more.node ?? all?.node,
    hostPorts: more.hostPorts ?? all?.hostPorts,
    devices: devices.length > 0 ? devices : undefined,
    hostVolumes: (all?.hostVolumes ?? more.hostVolumes) && { ...all?.hostVolumes, ...more.hostVolumes },
  };
}

/**
 * Runs the filters' checks for one spec, to decide whether the spec fits a node. The scheduler, the global
 * orchestrator, the enforcer, `plan` and `why` all use it, so they can't disagree and leave a task stuck between them.
 */
export class Judge {
  /** Whether a change on one node can make the spec fit another. */
  readonly looksAcrossNodes: boolean;
  private readonly checks: { filter: Filter; check: Check }[];
  private readonly eligible: Eligibility;
  private readonly shortlisted: Eligibility;
  /** The checks whose verdicts are not cached. */
  private readonly rest: Check[];

  constructor(state: State, spec: Spec) {
    this.checks = FILTERS.flatMap((filter) => filter.checks(spec, state).map((check) => ({ filter, check })));
    this.looksAcrossNodes = this.checks.some(({ filter }) => filter.looksAcrossNodes);
    const all = this.checks.map(({ check }) => check);
    this.eligible = new Eligibility(
      state.nodeIndex,
      all.filter(({ kind }) => kind === 'eligibility'),
    );
    const isRemembered = ({ kind, key }: Check): boolean => kind === 'eligibility' || key !== undefined;
    this.shortlisted = new Eligibility(state.nodeIndex, all.filter(isRemembered));
    this.rest = all.filter((check) => !isRemembered(check));
  }

  /** The cached verdicts of the `eligibility` checks, for a new task. Call it again after a node has changed. */
  eligibility(): Eligibility {
    return this.eligible.catchUp();
  }

  /** Like `eligibility`, but with every check that can be cached. A ranking offers only the nodes that pass these. */
  shortlist(): Eligibility {
    return this.shortlisted.catchUp();
  }

  /** Whether a node takes a new task. It skips the cached checks, so the node must have passed `shortlist`. */
  passesUncachedChecks(offer: Offer): boolean {
    for (const check of this.rest) if (check.test(offer) !== true) return false;
    return true;
  }

  /** The first filter that refuses a new task, or undefined if the task fits. */
  firstFailingFilter(offer: Offer): Filter | undefined {
    for (const { filter, check } of this.checks) if (check.test(offer) !== true) return filter;
    return undefined;
  }

  /** Whether a new task passes all the filters whose names `isAsked` accepts. */
  passesFilters(offer: Offer, isAsked: (filter: string) => boolean): boolean {
    return this.checks.every(({ filter, check }) => check.test(offer) === true || !isAsked(filter.name));
  }

  /** The verdict of all checks of these kinds together. `false` outweighs `unknown`. */
  verdictOfKinds(offer: Offer, kinds: readonly CheckKind[]): Verdict {
    let all: Verdict = true;
    for (const { check } of this.checks) {
      const verdict = kinds.includes(check.kind) ? check.test(offer) : true;
      if (verdict === false) return false;
      if (verdict === 'unknown') all = verdict;
    }
    return all;
  }

  /** Whether the named filter has no definite objection. `unknown` passes. */
  filterAllows(offer: Offer, name: string): boolean {
    return this.checks.every(({ filter, check }) => filter.name !== name || check.test(offer) !== false);
  }

  /** Every objection to the node, for `berth why`. */
  allObjections(offer: Offer): FilterObjection[] {
    return this.checks.flatMap(({ filter, check }) => {
      const verdict = check.test(offer);
      if (verdict === true) return [];
      const unknown = offer.node.fingerprint.unknown?.join(', ') || 'its agent';
      const message = `not known, since a probe has failed or has yet to answer (${unknown})`;
      return [{ filter: filter.name, ...(verdict === false ? check.explain(offer) : { message }) }];
    });
  }

  /** The name of the first filter with a definite objection of these kinds. */
  firstObjectingFilter(offer: Offer, kinds: readonly CheckKind[]): string | undefined {
    return this.checks.find(({ check }) => kinds.includes(check.kind) && check.test(offer) === false)?.filter.name;
  }

  /** The message of the first definite objection of these kinds. */
  firstObjectionMessage(offer: Offer, kinds: readonly CheckKind[]): string | undefined {
    return this.checks
      .find(({ check }) => kinds.includes(check.kind) && check.test(offer) === false)
      ?.check.explain(offer).message;
  }

  /** What a task is given on a node that it fits: addresses, ports, devices and host volumes. */
  grants(offer: Offer): Grants | undefined {
    let all: Grants | undefined;
    for (const { check } of this.checks) {
      const granted = check.grant?.(offer);
      if (granted) all = mergeGrants(all, granted);
    }
    return all;
  }

  /** A pending task's reason, as `no suitable node (A; B)`, with the most common refusal first. */
  summarize(offers: Offer[]): string {
    const counts = new Map(FILTERS.map((filter) => [filter.summary, 0]));
    for (const offer of offers) {
      const summary = this.firstFailingFilter(offer)?.summary;
      if (summary) counts.set(summary, (counts.get(summary) ?? 0) + 1);
    }
    const parts = [...counts]
      .filter(([, count]) => count > 0)
      .sort(([, a], [, b]) => b - a)
      .map(([summary, count]) => summary(plural(count, 'node')));
    return `no suitable node (${offers.length === 0 ? 'no node has joined the cluster' : parts.join('; ')})`;
  }
}

const judges = new WeakMap<Spec, Judge>();

/** A spec record belongs to one state, so the spec alone is the key under which its judge is cached. */
export function judgeOf(state: State, spec: Spec): Judge {
  let judge = judges.get(spec);
  if (!judge) {
    judge = new Judge(state, spec);
    judges.set(spec, judge);
  }
  return judge;
}
