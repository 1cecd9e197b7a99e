import { isBindOf, SWARM_SOCKET, socketFolder } from '../../../../shared/model/swarm-socket.ts';
import { holdsRoom, isWanted } from '../../state/queries.ts';
import type { Node } from '../../state/records.ts';
import { EFFORT, type Filter, type Objection } from '../filter.ts';

const PATHS = [SWARM_SOCKET, socketFolder(SWARM_SOCKET)];

function objectionTo({ name, fingerprint }: Node): Objection {
  const isKnown = fingerprint.swarmSocket !== undefined;
  const remedy = isKnown
    ? `run a manager on ${name}, as root and without --swarm-api`
    : `if a manager runs on ${name}, upgrade the agent there, or add the constraint node.name == ${name}`;
  return {
    message: `mounts ${SWARM_SOCKET}, which is only where a manager runs, and ${isKnown ? 'none serves it there' : 'it is a worker'}`,
    fix: { text: remedy, effort: EFFORT.host },
  };
}

/**
 * Puts a task that binds the Swarm API's socket on a node where a manager serves that socket. It evicts no task,
 * because the manager may only be restarting.
 */
export const swarmSocket: Filter = {
  name: 'swarm-socket',
  summary: (nodes) => `no manager's socket on ${nodes}`,
  checks(spec, state) {
    if (!spec.container.mounts?.some((mount) => PATHS.some((path) => isBindOf(mount, path)))) return [];
    // If the agent doesn't report the socket, trust the node's role, or the user's own constraints.
    const isChosen = Boolean(spec.placement.constraints?.length);
    const hasSocket = ({ fingerprint, role }: Node): boolean =>
      fingerprint.swarmSocket ?? (role === 'manager' || isChosen);
    // The orchestrator judges a global service's slot as if for a new task, even while the slot is filled. A filled
    // slot must pass, or its task would be stopped.
    const fillsSlotOf = ({ id }: Node): boolean =>
      state.slotTasks(spec.service, id).some((task) => task.spec === spec && isWanted(task) && holdsRoom(task));
    return [
      {
        kind: 'eligibility',
        test: ({ node, held }) => hasSocket(node) || held !== undefined || fillsSlotOf(node),
        explain: ({ node }) => objectionTo(node),
      },
    ];
  },
};
