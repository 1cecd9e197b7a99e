import type { Service } from '../state/records.ts';
import type { State } from '../state/state.ts';

export function networkWarnings(_state: State, _services: Service[]): string[] {
  return [];
}
