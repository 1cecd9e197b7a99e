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

/** Puts a task that binds the Swarm API's socket where a manager serves it. It evicts none, since that manager may only be restarting. */
export const swarmSocket: Filter = {
  name: 'swarm-socket',
  summary: (nodes) => `no manager's socket on ${nodes}`,
  checks(spec, state) {
    if (!spec.container.mounts?.some((mount) => PATHS.some((path) => isBindOf(mount, path)))) return [];
    // Of a node that doesn't say, its role or the user's own choice of nodes is all that is known.
    const isChosen = Boolean(spec.placement.constraints?.length);
    const hasSocket = ({ fingerprint, role }: Node): boolean =>
      fingerprint.swarmSocket ?? (role === 'manager' || isChosen);
    // A global service's slot is named after its node, and is judged as for a new task even while it is filled.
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
