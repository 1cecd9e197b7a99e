// Which services a lost node affects. Their problems are part of the node's incident, and get no message of their own.

import { holdsRoom, isAnswering, isPerNode, remainingMs, stoppedReason } from '../state/queries.ts';
import type { Node, Service, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { desiredSlots } from '../views/slots.ts';

/** For this long after a node is lost, any problem in a stack that waits for it most likely follows from that. */
const STACK_QUIET_MS = 600_000;
/** After a node is back, its services have to start, and their clients to wait out a back-off of up to a minute. */
const RETURN_QUIET_MS = 90_000;

export function isUp(state: State, { status, nodeId }: Task): boolean {
  return status.state === 'complete' || (status.up === true && isAnswering(state, nodeId));
}

/** The services with a slot or with data on a node, by whether they run without it. */
export function servicesOn(state: State, { id }: Node): { waiting: Service[]; running: Service[] } {
  const tasks = [...state.tasksByNode.of(id).values()].filter(holdsRoom);
  const names = new Set([
    ...tasks.map(({ spec }) => spec.service),
    ...[...state.pins.byNode.of(id).values()].map(({ service }) => service),
  ]);
  const services = [...names]
    .flatMap((name) => state.services.get(name) ?? [])
    .filter((each) => !isPerNode(each) && !each.job && !stoppedReason(each));
  const waits = (service: Service): boolean =>
    desiredSlots(state, service).some(
      ({ current, successor }) => !isUp(state, current) && !(successor && isUp(state, successor)),
    );
  return { waiting: services.filter(waits), running: services.filter((service) => !waits(service)) };
}

/** The names of these services, and of those that depend on them, directly or not. */
function withDependents(state: State, services: Service[]): string[] {
  const all = new Set(services);
  for (const { stack, name } of all)
    for (const other of state.servicesByStack.of(stack).values())
      if (other.dependsOn?.some(({ service }) => `${stack}_${service}` === name)) all.add(other);
  return [...all].map(({ name }) => name);
}

function wholeStacks(state: State, services: Service[]): string[] {
  return [...new Set(services.map(({ stack }) => stack))].flatMap((stack) =>
    [...state.servicesByStack.of(stack).values()].map(({ name }) => name),
  );
}

/**
 * The names of the services whose problems a node explains. A node that stays away doesn't silence a whole stack for
 * good, but only the services that wait for it, and those that depend on them.
 */
export function explainedByNodes(state: State, nowMs: number): Set<string> {
  const [lost, returned] = [new Set<string | undefined>(), new Set<string | undefined>()];
  for (const { type, time, node } of state.events.values()) {
    if (type === 'node.down' || type === 'node.engine-down') lost.add(node);
    // A node also becomes ready when it joins.
    const isReturn = (type === 'node.ready' || type === 'node.engine-up') && lost.has(node);
    if (isReturn && remainingMs(Date.parse(time), RETURN_QUIET_MS, nowMs) > 0) returned.add(node);
  }
  const explained = [...state.nodes.values()].flatMap((node) => {
    const isAway = !isAnswering(state, node.id);
    if (!isAway && !returned.has(node.name)) return [];
    const { waiting, running } = servicesOn(state, node);
    if (!isAway) return wholeStacks(state, [...waiting, ...running]);
    const isRecent = remainingMs(node.downAtMs ?? node.engineLostAtMs ?? nowMs, STACK_QUIET_MS, nowMs) > 0;
    return (isRecent ? wholeStacks : withDependents)(state, waiting);
  });
  return new Set(explained);
}
