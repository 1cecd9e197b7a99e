import type { Applied } from '../../shared/api.ts';
import { canonicalJson, sameContent, sha256 } from '../../shared/canonical.ts';
import { parseTarget } from '../../shared/constraints/index.ts';
import { InputError, Refusal } from '../../shared/errors.ts';
import type { ServiceSpec, StackSpec } from '../../shared/model/spec.ts';
import { resized } from '../orchestrator/replicated.ts';
import { retire } from '../orchestrator/tasks.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { findService, findStack } from '../state/find.ts';
import { isWanted } from '../state/queries.ts';
import type { Service, Spec } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Turn } from '../turn.ts';

/** Over all replicated services. It keeps a slip of the finger from exhausting the manager's memory. */
export const MAX_CLUSTER_REPLICAS = 250_000;

type Outcome = Applied['services'][number];

function internSpec(state: State, stack: string, service: string, { task }: ServiceSpec): Spec {
  const content = { stack, service, ...task };
  const id = sha256(canonicalJson(content)).slice(0, 22);
  const containerHash = sha256(canonicalJson(task.container)).slice(0, 22);
  return state.specs.get(id) ?? state.specs.put({ id, containerHash, ...content });
}

function checkReplicaTotal(state: State): void {
  const total = [...state.services.values()].reduce((sum, service) => sum + service.replicas, 0);
  if (total > MAX_CLUSTER_REPLICAS) {
    throw new InputError(`that would make ${total} replicas, and a cluster takes at most ${MAX_CLUSTER_REPLICAS}`);
  }
}

function emitServiceEvent(turn: Turn, service: Service, what: string, actor: string, detail = ''): void {
  const message = `${service.name} was ${what}${detail}`;
  turn.emit({ type: `service.${what}`, message, stack: service.stack, service: service.name, actor });
}

/** Whoever deploys again may have mended the cause, so what had failed gets a new chance at once. */
function retryFailures(turn: Turn, service: Service): void {
  for (const task of [...turn.state.slotsByService.of(service.name).values()].flat().filter(isWanted)) {
    if (task.status.state === 'failed') retire(turn, task, 'its service was deployed again');
    else if (task.retry && !task.status.up) turn.state.tasks.put({ ...task, retry: undefined });
  }
}

function applyService(turn: Turn, stack: string, wanted: ServiceSpec, actor: string): Outcome {
  const { state } = turn;
  const name = `${stack}_${wanted.name}`;
  const before = state.services.get(name);
  if (before && before.stack !== stack) {
    throw new Refusal('conflict', `the name ${name} is taken by a service of the stack ${before.stack}`);
  }
  const spec = internSpec(state, stack, name, wanted);
  // Reads every constraint now, so that a bad one is this caller's error and can't stop the loop.
  judgeOf(state, spec);
  for (const target of spec.placement.spreadOver ?? []) parseTarget(target);
  const { mode, labels = {} } = wanted;
  const replicas = mode === 'global' ? 0 : (wanted.replicas ?? (before?.mode === mode ? before.replicas : 1));
  if (!before) {
    const created = state.services.put({
      name,
      stack,
      mode,
      replicas,
      skippedSlots: [],
      labels,
      spec,
      updating: false,
    });
    emitServiceEvent(turn, created, 'created', actor);
    return { name, action: 'create' };
  }
  retryFailures(turn, before);
  if (
    before.spec === spec &&
    before.mode === mode &&
    before.replicas === replicas &&
    sameContent(before.labels, labels)
  ) {
    return { name, action: 'unchanged' };
  }
  const updating = before.updating || before.spec !== spec;
  const updated = state.services.put({ ...resized(turn, before, replicas), mode, labels, spec, updating });
  emitServiceEvent(turn, updated, 'updated', actor);
  return { name, action: 'update' };
}

function removeService(turn: Turn, service: Service, actor: string): Outcome {
  turn.state.services.delete(service.name);
  emitServiceEvent(turn, service, 'removed', actor);
  return { name: service.name, action: 'remove' };
}

/** What the filters understand, and no agent can do. */
export function unsupportedIn({ services }: StackSpec): string[] {
  return services.flatMap(({ name, task: { container } }) => [
    ...(container.networkMode?.startsWith('cni/')
      ? [`service ${name}: Berth can't attach the CNI network ${container.networkMode}`]
      : []),
    ...(container.mounts ?? []).flatMap((mount) =>
      mount.type === 'csi' ? [`service ${name}: Berth can't attach the CSI volume ${mount.volumeId}`] : [],
    ),
  ]);
}

export function deployStack(turn: Turn, stack: StackSpec, actor: string): Applied {
  const [unsupported] = unsupportedIn(stack);
  if (unsupported) throw new InputError(unsupported);
  return applyStack(turn, stack, actor);
}

export function applyStack(turn: Turn, stack: StackSpec, actor: string): Applied {
  const names = new Set(stack.services.map((service) => service.name));
  if (names.size < stack.services.length) throw new InputError('two services of the stack have one name');
  const staying = new Set([...names, ...stack.keep].map((name) => `${stack.name}_${name}`));
  const leaving = [...turn.state.servicesByStack.of(stack.name).values()].filter(({ name }) => !staying.has(name));
  const services = [
    ...stack.services.map((service) => applyService(turn, stack.name, service, actor)),
    ...leaving.map((service) => removeService(turn, service, actor)),
  ];
  checkReplicaTotal(turn.state);
  return { services, warnings: [] };
}

export function removeStack(turn: Turn, name: string, actor: string): Applied {
  return { services: findStack(turn.state, name).map((service) => removeService(turn, service, actor)), warnings: [] };
}

export function scaleServices(turn: Turn, counts: Record<string, number>, actor: string): Applied {
  const services = Object.entries(counts).map(([name, replicas]): Outcome => {
    const service = findService(turn.state, name);
    if (service.mode === 'global')
      throw new InputError(`${name} is global: it runs once on each node, and can't be scaled`);
    if (service.replicas === replicas) return { name, action: 'unchanged' };
    turn.state.services.put(resized(turn, service, replicas));
    emitServiceEvent(turn, service, 'scaled', actor, ` from ${service.replicas} to ${replicas}`);
    return { name, action: 'update' };
  });
  checkReplicaTotal(turn.state);
  return { services, warnings: [] };
}
