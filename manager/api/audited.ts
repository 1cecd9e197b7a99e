import { sameContent } from '../../shared/util/canonical.ts';
import type { Entry, Transaction } from '../core/state/transaction.ts';
import { netChanges } from '../store/codec.ts';

/** Runs a command that may change something with no event to show for it, such as a deploy that retries failed tasks. */
export function audited<Result>(tx: Transaction, entry: Entry, command: () => Result): Result {
  const { state } = tx;
  const [writes, sequence] = [state.journal.length, state.lastAuditSequence];
  const result = command();
  if (state.lastAuditSequence > sequence) return result;
  if (netChanges(state.journal.slice(writes)).some(({ before, after }) => !sameContent(before, after))) tx.audit(entry);
  return result;
}
