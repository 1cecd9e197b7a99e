import { baseOf } from '../state/queries.ts';
import type { Task } from '../state/records.ts';

/**
 * The names that Compose would give the container: `PROJECT-SERVICE-N`, and Compose 1's `PROJECT_SERVICE_N`. Compose
 * runs a global service as one container, number 1.
 */
export function composeNamesOf(task: Task): string[] {
  const { stack, service } = task.spec;
  const slot = baseOf(task);
  const number = slot === task.nodeId ? '1' : slot;
  return ['-', '_'].map((separator) => [stack, service.slice(stack.length + 1), number].join(separator));
}
