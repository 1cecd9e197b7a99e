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
 * The one judge of whether a spec fits a node. The scheduler, the global orchestrator, the enforcer, `plan` and `why`
 * all ask it, so they can't disagree and leave a task stuck between them.
 */
export class Judge {
  /** A change on one node can open up another. */
  readonly looksAcrossNodes: boolean;
  private readonly checks: { filter: Filter; check: Check }[];
  private readonly eligible: Eligibility;
  private readonly shortlisted: Eligibility;
  /** The checks whose verdicts are not remembered. */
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

  /** For a new task, and good until a node changes. */
  eligibility(): Eligibility {
    return this.eligible.catchUp();
  }

  /** The same for all the checks that read nothing but the node's record. */
  shortlist(): Eligibility {
    return this.shortlisted.catchUp();
  }

  /** Whether a node that is on the shortlist, as a ranking's are, takes a new task. */
  admits(offer: Offer): boolean {
    for (const check of this.rest) if (check.test(offer) !== true) return false;
    return true;
  }

  /** The first filter that won't admit a new task. */
  refusal(offer: Offer): Filter | undefined {
    for (const { filter, check } of this.checks) if (check.test(offer) !== true) return filter;
    return undefined;
  }

  /** Whether those filters, by name, admit a new task. */
  passes(offer: Offer, isAsked: (filter: string) => boolean): boolean {
    return this.checks.every(({ filter, check }) => check.test(offer) === true || !isAsked(filter.name));
  }

  /** A no outweighs an unknown. */
  verdict(offer: Offer, kinds: readonly CheckKind[]): Verdict {
    let all: Verdict = true;
    for (const { check } of this.checks) {
      const verdict = kinds.includes(check.kind) ? check.test(offer) : true;
      if (verdict === false) return false;
      if (verdict === 'unknown') all = verdict;
    }
    return all;
  }

  /** Whether one filter, by name, has nothing against it. */
  satisfies(offer: Offer, name: string): boolean {
    return this.checks.every(({ filter, check }) => filter.name !== name || check.test(offer) !== false);
  }

  objections(offer: Offer): FilterObjection[] {
    return this.checks.flatMap(({ filter, check }) => {
      const verdict = check.test(offer);
      if (verdict === true) return [];
      const unknown = offer.node.fingerprint.unknown?.join(', ') || 'its agent';
      const message = `not known, since a probe has failed or has yet to answer (${unknown})`;
      return [{ filter: filter.name, ...(verdict === false ? check.explain(offer) : { message }) }];
    });
  }

  /** The name of the filter that gives the first definite no. */
  objector(offer: Offer, kinds: readonly CheckKind[]): string | undefined {
    return this.checks.find(({ check }) => kinds.includes(check.kind) && check.test(offer) === false)?.filter.name;
  }

  /** The words of the first definite no. */
  complaint(offer: Offer, kinds: readonly CheckKind[]): string | undefined {
    return this.checks
      .find(({ check }) => kinds.includes(check.kind) && check.test(offer) === false)
      ?.check.explain(offer).message;
  }

  grants(offer: Offer): Grants | undefined {
    let all: Grants | undefined;
    for (const { check } of this.checks) {
      const granted = check.grant?.(offer);
      if (granted) all = mergeGrants(all, granted);
    }
    return all;
  }

  /** `no suitable node (A; B)`, the commonest refusal first. */
  summarize(offers: Offer[]): string {
    const counts = new Map(FILTERS.map((filter) => [filter.summary, 0]));
    for (const offer of offers) {
      const summary = this.refusal(offer)?.summary;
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

/** A spec record belongs to one state, so its judge, with the verdicts that it remembers, is made once. */
export function judgeOf(state: State, spec: Spec): Judge {
  let judge = judges.get(spec);
  if (!judge) {
    judge = new Judge(state, spec);
    judges.set(spec, judge);
  }
  return judge;
}
