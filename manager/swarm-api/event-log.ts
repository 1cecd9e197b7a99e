import { sameContent } from '../../shared/util/canonical.ts';
import type { Cancel, Clock } from '../../shared/util/clock.ts';
import { imageReferenceOf } from '../core/images/pinning.ts';
import { isPerNode } from '../core/state/queries.ts';
import type { Change, Node, Service } from '../core/state/records.ts';
import type { State } from '../core/state/state.ts';
import { containerEvents } from './container-events.ts';
import { idOf } from './encoding.ts';
import { SWARM_LIMITS } from './http.ts';

export interface SwarmEvent {
  type: 'node' | 'service' | 'network' | 'container';
  action: string;
  id: string;
  /** Worked out on demand, since most of a large deploy's events are never read. */
  attributes(): Record<string, string>;
  atMs: number;
}

/** When a node, service or network last changed, and the number of that change within the term. */
export interface Stamp {
  count: number;
  atMs: number;
}

type Scope = 'swarm' | 'local';
type Facts = Record<string, string | undefined>;

export function scopeOf({ type }: SwarmEvent): Scope {
  return type === 'container' ? 'local' : 'swarm';
}

export function updateStateOf({ update }: Service): string | undefined {
  if (!update) return undefined;
  const isUnderWay = update.state === 'running' || update.state === 'blocked';
  if (update.kind === 'rollback') return isUnderWay ? 'rollback_started' : `rollback_${update.state}`;
  return isUnderWay ? 'updating' : update.state;
}

function serviceFacts(service: Service): Facts {
  const replicas = isPerNode(service) ? undefined : String(service.replicas);
  return { image: imageReferenceOf(service.spec), replicas, updatestate: updateStateOf(service) };
}

function nodeFacts({ availability, role, status }: Node): Facts {
  return { availability, role, state: status };
}

/** The attributes `KEY.old` and `KEY.new` for each fact that differs, as in Docker's update events. */
function differences(before: Facts, after: Facts): Record<string, string> {
  const changed = Object.keys(after).filter((key) => before[key] !== after[key]);
  const pairs = changed.flatMap((key) => [
    [`${key}.new`, after[key]],
    [`${key}.old`, before[key]],
  ]);
  return Object.fromEntries(pairs.filter(([, value]) => value !== undefined));
}

/**
 * The attributes of a change's event. Undefined if nothing that the API shows has changed, as at each step of an
 * update.
 */
function updateOf(change: Change): Record<string, string> | undefined {
  if (change.kind === 'service' && change.before && change.after) {
    const { before, after } = change;
    const changed = differences(serviceFacts(before), serviceFacts(after));
    const keys = ['labels', 'mode', 'updateConfig', 'rollbackConfig', 'reach'] as const;
    const isSame = before.spec === after.spec && keys.every((key) => sameContent(before[key], after[key]));
    return isSame && Object.keys(changed).length === 0 ? undefined : changed;
  }
  if (change.kind === 'node' && change.before && change.after) {
    const { before, after } = change;
    const changed = differences(nodeFacts(before), nodeFacts(after));
    const keys = ['labels', 'hostname', 'address'] as const;
    return keys.every((key) => sameContent(before[key], after[key])) && Object.keys(changed).length === 0
      ? undefined
      : changed;
  }
  return {};
}

/** Turns the changes of one term into Docker's events. Like Docker's own, the events are kept in memory only. */
export class EventLog {
  readonly listeners = new Set<(event: SwarmEvent) => void>();
  /** The latest change of each node, service and network that has had one in this term, by id. */
  readonly stamps = new Map<string, Stamp>();
  /** Recent events by scope, so that a large deploy's container events don't push out all the others. */
  private readonly kept: Record<Scope, SwarmEvent[]> = { swarm: [], local: [] };
  private readonly state: State;
  private readonly clock: Clock;
  private count = 0;

  constructor(state: State, clock: Clock) {
    this.state = state;
    this.clock = clock;
  }

  listen(listener: (event: SwarmEvent) => void): Cancel {
    this.listeners.add(listener);
    return () => this.listeners.delete(listener);
  }

  note(changes: readonly Change[]): void {
    for (const change of changes) {
      if (change.kind !== 'node' && change.kind !== 'service' && change.kind !== 'network') continue;
      const { kind: type, key, before, after } = change;
      const changed = updateOf(change);
      if (!changed) continue;
      const id = type === 'node' ? key : idOf(type, key);
      const action = before && after ? 'update' : after ? 'create' : 'remove';
      const name = (after ?? before)?.name ?? key;
      const event: SwarmEvent = {
        type,
        action,
        id,
        attributes: () => ({ name, ...changed }),
        atMs: this.clock.nowMs(),
      };
      if (after) this.stamps.set(id, { count: ++this.count, atMs: event.atMs });
      else this.stamps.delete(id);
      this.emit(event);
    }
    for (const event of containerEvents(this.state, changes, this.clock.nowMs())) this.emit(event);
  }

  /** The recent events of both scopes, oldest first. */
  past(): SwarmEvent[] {
    return [...this.kept.swarm, ...this.kept.local].sort((a, b) => a.atMs - b.atMs);
  }

  private emit(event: SwarmEvent): void {
    const kept = this.kept[scopeOf(event)];
    if (kept.push(event) > SWARM_LIMITS.keptEvents) kept.shift();
    for (const listener of this.listeners) listener(event);
  }
}
