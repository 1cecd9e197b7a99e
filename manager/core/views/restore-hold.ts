// What the views say while the manager waits for a restore to be confirmed. It refuses every other change meanwhile, and
// its state may be out of date, so the usual advice would fail or put newer data at risk.

import type { Explanation } from '../../../shared/api/schemas.ts';
import { isAnswering } from '../state/queries.ts';
import type { State } from '../state/state.ts';
import { namesOf } from '../storage/messages.ts';

const NAMES_A_CHANGE = /"berth |x-berth\./;
const HELD = 'the manager changes nothing until "berth restore --confirm"';
const CONFIRM = 'check "berth restore --status", and run "berth restore --confirm"';

/**
 * A message as it may be shown now: during a hold, without its advice. Messages have the form `CAUSE; ADVICE`, so the
 * advice starts at the first later clause that names a command or a key. This goes by the text because agents word some
 * of the messages.
 */
export function withoutHeldAdvice(state: State, message: string): string {
  if (!state.cluster.restored) return message;
  const clauses = message.split('; ');
  const adviceAt = clauses.findIndex((clause, index) => index > 0 && NAMES_A_CHANGE.test(clause));
  if (adviceAt < 0) return message;
  const cause = clauses.slice(0, adviceAt).join('; ');
  return cause.lastIndexOf('(') > cause.lastIndexOf(')') ? `${cause})` : cause;
}

/** During a hold, names the hold in the explanation of a service that waits, and makes ending it the only fix. */
export function withHold(state: State, explanation: Explanation): Explanation {
  if (!state.cluster.restored) return explanation;
  const { summary, pending, troubles, fix } = explanation;
  const notes = explanation.notes?.map((note) => withoutHeldAdvice(state, note));
  if (pending === 0 && troubles.length === 0 && fix === null) return { ...explanation, notes };
  // A node that is away may have newer data, which confirming follows only if the node has answered.
  const away = [...state.nodes.values()].filter(({ id }) => !isAnswering(state, id));
  return {
    ...explanation,
    summary: `${summary}; ${HELD}`,
    notes,
    fix: away.length > 0 ? `bring ${namesOf(away)} back if you can; then ${CONFIRM}` : CONFIRM,
  };
}
