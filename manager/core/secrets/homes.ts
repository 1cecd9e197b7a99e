import { parseConstraint } from '../../../shared/constraints/index.ts';
import { isSystemPath } from '../../../shared/model/storage.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { holdsRoom } from '../state/queries.ts';
import type { Change, Node, Service, Spec } from '../state/records.ts';
import type { Home } from '../state/secrets.ts';
import type { State } from '../state/state.ts';
import { mountsOf } from '../storage/mounts.ts';

function writtenPaths(spec: Spec): Home['paths'] {
  const written = new Set(
    mountsOf(spec).flatMap(({ kind, name, writes }) => (kind === 'path' && writes && !isSystemPath(name) ? name : [])),
  );
  return Object.fromEntries(
    (spec.container.mounts ?? []).flatMap((mount) =>
      mount.type === 'bind' && written.has(mount.source) ? [[mount.target, mount.source]] : [],
    ),
  );
}

/** A service has a home from when a task that may write there is placed, until that node is removed. */
export function followHomes(state: State, changes: Change[]): void {
  const { home: homes } = state.files.tables;
  for (const change of changes) {
    if (change.kind === 'node' && !change.after) {
      for (const service of [...state.files.homesByNode.of(change.key).keys()]) homes.delete(service);
    }
    if (change.kind !== 'task' || !change.after) continue;
    const { spec, nodeId } = change.after;
    if (nodeId === undefined || nodeId !== spec.placement.projectNodeId) continue;
    if (change.before?.nodeId === nodeId && change.before.spec === spec) continue;
    const home = { service: spec.service, nodeId, paths: writtenPaths(spec) };
    if (Object.keys(home.paths).length > 0 && !sameContent(home, homes.get(spec.service))) homes.put(home);
  }
}

/** For a service that ran with the same binds and was not pinned, as under an earlier release. */
function impliedHome(state: State, { name, spec }: Service): Home | undefined {
  const sources = Object.values(writtenPaths(spec));
  const writers = state
    .tasksOf(name)
    .filter((task) => holdsRoom(task) && Object.values(writtenPaths(task.spec)).some((path) => sources.includes(path)));
  const task = writers.find(({ nodeId }) => nodeId !== spec.placement.projectNodeId);
  return task?.nodeId === undefined
    ? undefined
    : { service: name, nodeId: task.nodeId, paths: writtenPaths(task.spec) };
}

function asksForNode({ placement: { constraints = [] } }: Spec, node: Node): boolean {
  return constraints
    .map(parseConstraint)
    .some(
      ({ left, operator, right, holds }) => left.name === 'node.name' && operator === '==' && !right && holds(node),
    );
}

/** Refuses a change that would start a service on another machine's copy of the folder that it writes to. */
export function checkHome(state: State, service: Service): void {
  const { name, spec } = service;
  const node = state.nodes.get(spec.placement.projectNodeId);
  const paths = writtenPaths(spec);
  if (!node || Object.keys(paths).length === 0) return;
  const home = state.files.tables.home.get(name) ?? impliedHome(state, service);
  const former = state.nodes.get(home?.nodeId);
  if (!home || !former || former.id === node.id || asksForNode(spec, node)) return;
  const data = `${Object.values(home.paths).join(', ')} on ${former.name}`;
  throw new Refusal(
    'conflict',
    `${name} keeps its data in ${data}, and this would start it on the project's folder on ${node.name}. ` +
      `Deploy from ${former.name}; or stop it, copy the data to ${node.name}, and give it the constraint ` +
      `"node.name == ${node.name}" to say that it is to move`,
  );
}

/** The services that reading a bind from `nodeId` would pull away from where they are. */
export function settledElsewhere(state: State, stack: string, nodeId: string | undefined): string[] {
  const isElsewhere = ({ name, spec }: Service): boolean =>
    spec.container.files?.some(({ kind }) => kind === 'bind') ||
    (spec.placement.projectNodeId ?? nodeId) !== nodeId ||
    state.tasksOf(name).some((task) => holdsRoom(task) && task.nodeId !== nodeId);
  const names = new Set([...state.servicesByStack.of(stack).values()].filter(isElsewhere).map(({ name }) => name));
  // Pins are there after the stack has been removed too.
  for (const pin of state.pins.tables.pin.values())
    if (pin.nodeId !== nodeId && pin.service.startsWith(`${stack}_`)) names.add(pin.service);
  return [...names].map((name) => name.slice(stack.length + 1));
}
