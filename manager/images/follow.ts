import { IMAGE_SUPPLY_SINCE } from '../../shared/model/image.ts';
import { MAX_REASON_LENGTH } from '../../shared/model/task.ts';
import { loginKey } from '../state/images.ts';
import type { Change } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Turn } from '../turn.ts';
import { isTooOld, loginOf, registryOf, versionsIn } from './uses.ts';

/** The words of agents that are already released. */
const WANTS_LOGIN = 'its registry wants a login';
const TOO_OLD = `its agent pulls without the stack's login, which takes ${IMAGE_SUPPLY_SINCE}: `;

function dropUnused(state: State, stack: string): void {
  const { logins, loginsByStack, lookups } = state.images;
  if (state.servicesByStack.of(stack).size === 0) lookups.delete(stack);
  if (loginsByStack.of(stack).size === 0) return;
  const used = new Set(versionsIn(state, stack).map(registryOf));
  for (const login of [...loginsByStack.of(stack).values()]) {
    if (!used.has(login.registry)) logins.delete(loginKey(login));
  }
}

/** An older agent can't know that there was a login to be had. */
function explainMissingLogin(state: State, taskId: string): void {
  const task = state.tasks.get(taskId);
  const reason = task?.status.reason;
  if (!task || !reason?.includes(WANTS_LOGIN) || reason.startsWith(TOO_OLD)) return;
  if (!isTooOld(state.nodes.get(task.nodeId)) || !loginOf(state, task.spec)) return;
  state.tasks.put({ ...task, status: { ...task.status, reason: (TOO_OLD + reason).slice(0, MAX_REASON_LENGTH) } });
}

export function followImages({ state }: Turn, changes: Change[]): void {
  const stacks = new Set<string>();
  for (const change of changes) {
    if (change.kind === 'task' && change.after?.status.reason) explainMissingLogin(state, change.key);
    const isGone = (change.kind === 'revision' || change.kind === 'service') && !change.after;
    if (isGone && change.before) stacks.add(change.before.stack);
  }
  for (const stack of stacks) dropUnused(state, stack);
}
