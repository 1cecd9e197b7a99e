import type { State } from '../state/state.ts';

/** Reads `demo_web.2` or `demo_web.n1`, as `ps` and `logs` print a slot. A service of that whole name comes first. */
export function splitSlotName(state: State, name: string): { of: string; slot?: string } {
  if (state.services.get(name)) return { of: name };
  // The names of services and of nodes may both have dots.
  for (let dot = name.lastIndexOf('.'); dot > 0; dot = name.lastIndexOf('.', dot - 1)) {
    if (state.services.get(name.slice(0, dot))) return { of: name.slice(0, dot), slot: name.slice(dot + 1) };
  }
  return { of: name };
}
