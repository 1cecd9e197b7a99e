// Works out which ports a task has to listen on before it is up. Declared ports don't say, since a worker made from a web
// server's image never opens them. What the service's other tasks were seen to listen on does.
import { type Listeners, MAX_LISTENERS } from '../../shared/model/listeners.ts';
import type { Assignment } from '../../shared/model/task.ts';
import { isAtLeast, SINCE } from '../../shared/protocol/gates.ts';
import { isWanted } from '../core/state/queries.ts';
import type { Task } from '../core/state/records.ts';
import type { SlotTasks } from '../core/state/slot-index.ts';
import type { State } from '../core/state/state.ts';
import { consumersOf } from '../core/storage/sharing.ts';

const TRAEFIK_PORT = /^traefik\.(http|tcp|udp)\.services\.[^.]+\.loadbalancer\.server\.port$/i;

/** The ports that the Compose file publishes or has Traefik route to. The agent adds those of `expose` and `EXPOSE`. */
function declaredPortsOf(state: State, { spec }: Task): string[] {
  const { ports = [], labels } = spec.container;
  const routed = Object.entries({ ...labels, ...state.services.get(spec.service)?.labels }).flatMap(([name, port]) => {
    const kind = TRAEFIK_PORT.exec(name)?.[1]?.toLowerCase();
    return kind && /^\d{1,5}$/.test(port) ? `${port}/${kind === 'udp' ? 'udp' : 'tcp'}` : [];
  });
  const published = ports.map(({ target, protocol }) => `${target}/${protocol}`);
  return [...new Set([...routed, ...published])].slice(0, MAX_LISTENERS);
}

/** The slot's newest task that is up, and has had the time to open its ports. */
function settledIn(tasks: SlotTasks | undefined): Task | undefined {
  return tasks?.findLast(
    (task) => isWanted(task) && task.status.up && task.status.listening && !task.status.awaitsListener,
  );
}

/**
 * The listeners of the task that is most like this one: itself before a restart, a replica of the same spec, its
 * predecessor, or any replica. So when a release stops listening on a port, only its first task waits for that port.
 */
function expectedOf(state: State, task: Task): Listeners | undefined {
  const { spec, slot, status } = task;
  if (status.up || status.listening) return status.listening;
  const slots = state.slotIndexes.of(spec.service, 'listeners', [], (tasks) => settledIn(tasks)?.spec.id);
  const replicaOf = (specId = ''): Task | undefined => settledIn(slots.of(specId).values().next().value);
  const model =
    replicaOf(spec.id) ??
    state.slotTasks(spec.service, slot).findLast((other) => other.status.listening && !other.status.crashes) ??
    replicaOf(slots.names().next().value);
  if (!model?.status.listening?.ports.length) return undefined;
  // The ports may be those of a service that runs in this one's namespace, and that follows only once the task is up.
  return consumersOf(state, spec).some((each) => each.spec.container.shares?.network)
    ? undefined
    : model.status.listening;
}

export function listenersFor(state: State, task: Task): Pick<Assignment, 'declaredPorts' | 'expectedListeners'> {
  if (task.desired !== 'running' || task.run !== undefined) return {};
  const [declaredPorts, expected] = [declaredPortsOf(state, task), expectedOf(state, task)];
  if (declaredPorts.length === 0 && !expected?.ports.length) return {};
  if (!isAtLeast(state.nodes.get(task.nodeId)?.agentVersion ?? '', SINCE.listeners)) return {};
  return {
    ...(declaredPorts.length > 0 && { declaredPorts }),
    ...(expected?.ports.length && { expectedListeners: expected }),
  };
}
