import { enforce } from './enforcer/enforce.ts';
import { advanceUpdates, orchestrate } from './orchestrator/index.ts';
import { schedule } from './scheduler/schedule.ts';
import type { Change, Spec } from './state/records.ts';
import type { State } from './state/state.ts';
import type { Turn } from './turn.ts';
import { Work } from './work.ts';

/** One change leads to a handful of rounds. More than this means that two decisions undo each other. */
const MAX_ROUNDS = 100;

function dropUnusedSpecs(state: State, changes: Change[]): void {
  const specOf = (change: Change): Spec | undefined =>
    change.kind === 'task' || change.kind === 'service' ? change.before?.spec : undefined;
  for (const spec of new Set(changes.map(specOf))) {
    if (spec && !state.isUsed(spec)) state.specs.delete(spec.id);
  }
}

/** Follows the journal's changes, and then its own, until there is nothing more to do. */
export function decide(turn: Turn): void {
  const { journal } = turn.state;
  const start = turn.decidedUpTo;
  for (let round = 0; round < MAX_ROUNDS; round++) {
    const { work } = turn;
    turn.work = new Work();
    for (const change of journal.slice(turn.decidedUpTo)) work.addChange(change);
    turn.decidedUpTo = journal.length;
    if (work.isEmpty && turn.updating.size > 0) {
      advanceUpdates(turn);
      continue;
    }
    if (work.isEmpty) {
      dropUnusedSpecs(turn.state, journal.slice(start));
      return;
    }
    enforce(turn, work);
    orchestrate(turn, work);
    schedule(turn, work);
  }
  throw new Error(`decisions did not settle in ${MAX_ROUNDS} rounds`);
}
