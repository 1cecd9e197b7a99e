import { Refusal } from '../../../shared/util/errors.ts';
import type { Transaction } from '../state/transaction.ts';
import { checkHome } from './homes.ts';

export function checkFiles({ state }: Transaction, stack: string): string[] {
  for (const service of state.servicesByStack.of(stack).values()) {
    for (const { kind, name, version } of service.spec.container.files ?? []) {
      // An external one's version is looked up ahead of the command that deploys it.
      if (version !== undefined && !state.files.piecesOf(version)) {
        throw new Refusal('conflict', `the ${kind} ${name} was replaced or removed just now; deploy again`);
      }
    }
    checkHome(state, service);
  }
  return [];
}
