import { ManagerApi } from '../../shared/client/api.ts';
import { UPGRADE_AGENT } from '../../shared/protocol/upgrade.ts';
import type { HostContext } from './context.ts';
import { handle, type TaskHook } from './task-hook.ts';

/** The task hook that answers `berth upgrade`. */
export async function openUpgrade({ selfUpgrade, manager }: HostContext): Promise<TaskHook> {
  const download = () => new ManagerApi(manager()).download('GET /v1/node/program');
  return { handlers: selfUpgrade ? [handle(UPGRADE_AGENT, (order) => selfUpgrade.advance(order, download))] : [] };
}
