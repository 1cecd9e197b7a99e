import type { Change, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Turn } from '../turn.ts';

export function followDependencies(_turn: Turn, _changes: Change[]): void {}

export function mustAwait(_turn: Turn, _service: Service): boolean {
  return false;
}

export function awaitedBy(_state: State, _service: Service): string | undefined {
  return undefined;
}
