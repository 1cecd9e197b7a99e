// A service that binds a path in its project's folder runs on the node that has the folder. Another machine may have a
// copy of the project, without the data. This file remembers where each service wrote (in the table `home`), and
// refuses a deploy that would start it on such a copy.

import type { Location } from '../../../shared/api/secrets.ts';
import { parseConstraint } from '../../../shared/constraints/index.ts';
import { isSystemPath } from '../../../shared/model/storage.ts';
import { sameContent } from '../../../shared/util/canonical.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { holdsRoom, someOf } from '../state/queries.ts';
import type { Change, Node, Service, Spec } from '../state/records.ts';
import type { Home } from '../state/secrets.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { mountsOf } from '../storage/mounts.ts';
import { projectNodeIdOf } from '../storage/pinning.ts';

/** The host paths that a spec binds writable, by their target. */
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

/**
 * Records a service's project folder when a task that may write to it is placed, and forgets it when that node is
 * removed.
 */
export function recordProjectFolders(state: State, changes: Change[]): void {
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

/**
 * Where a service with no recorded folder is writing now. It has none if it was deployed with no project node, as when
 * the same paths were written as absolute ones.
 */
function folderInUse(state: State, { name, spec }: Service): Home | undefined {
  const sources = Object.values(writtenPaths(spec));
  const writers = state
    .tasksOf(name)
    .filter((task) => holdsRoom(task) && Object.values(writtenPaths(task.spec)).some((path) => sources.includes(path)));
  const task = writers.find(({ nodeId }) => nodeId !== spec.placement.projectNodeId);
  return task?.nodeId === undefined
    ? undefined
    : { service: name, nodeId: task.nodeId, paths: writtenPaths(task.spec) };
}

/** Whether the spec has the constraint `node.name == NODE`, which is how the user says that the service is to move. */
function asksForNode({ placement: { constraints = [] } }: Spec, node: Node): boolean {
  return constraints
    .map(parseConstraint)
    .some(
      ({ left, operator, right, holds }) => left.name === 'node.name' && operator === '==' && !right && holds(node),
    );
}

/** Whether Berth has copied a service's data, and with it what the service binds of its project's folder. */
function isCarried(state: State, { name, spec }: Service): boolean {
  const pins = state.pins.byService.of(name).values();
  return spec.placement.projectNodeId !== undefined && someOf(pins, (pin) => pin.isCarried === true && !pin.isLeft);
}

function checkProjectFolder(state: State, service: Service): void {
  const { name, spec } = service;
  const node = state.nodes.get(spec.placement.projectNodeId);
  const paths = writtenPaths(spec);
  // A service whose data Berth has moved stays with that data, wherever it is deployed from.
  if (!node || isCarried(state, service) || Object.keys(paths).length === 0) return;
  const folder = state.files.tables.home.get(name) ?? folderInUse(state, service);
  const former = state.nodes.get(folder?.nodeId);
  if (!folder || !former || former.id === node.id || asksForNode(spec, node)) return;
  const data = `${Object.values(folder.paths).join(', ')} on ${former.name}`;
  throw new Refusal(
    'conflict',
    `${name} keeps its data in ${data}, and this would start it on the project's folder on ${node.name}. ` +
      `Deploy from ${former.name}; or stop it, copy the data to ${node.name}, and give it the constraint ` +
      `"node.name == ${node.name}" to say that it is to move`,
  );
}

/** Refuses a change that would start a service on another machine's copy of the folder that it writes to. */
export function checkProjectFolders({ state }: Transaction, stack: string): string[] {
  for (const service of state.servicesByStack.of(stack).values()) checkProjectFolder(state, service);
  return [];
}

/**
 * The short names of the stack's services that binding the project's folder on `nodeId` would pull away from where they
 * are.
 */
export function servicesHomedElsewhere(state: State, stack: string, nodeId: string | undefined): string[] {
  const isElsewhere = ({ name, spec }: Service): boolean =>
    spec.container.files?.some(({ kind }) => kind === 'bind') ||
    (spec.placement.projectNodeId ?? nodeId) !== nodeId ||
    state.tasksOf(name).some((task) => holdsRoom(task) && task.nodeId !== nodeId);
  const names = new Set([...state.servicesByStack.of(stack).values()].filter(isElsewhere).map(({ name }) => name));
  // Pins outlive their service, so this also covers a stack that was removed.
  for (const pin of state.pins.tables.pin.values())
    if (pin.nodeId !== nodeId && pin.service.startsWith(`${stack}_`)) names.add(pin.service);
  // These keep binding the folder, on the node that Berth has copied it to. Sending copies would replace their tasks.
  for (const service of state.servicesByStack.of(stack).values())
    if (isCarried(state, service)) names.delete(service.name);
  return [...names].map((name) => name.slice(stack.length + 1));
}

/** Where the stack's services bind their project's folder, so that a machine that is no node can deploy it again. */
export function projectFoldersOf(state: State, stack: string): Location['folders'] {
  return [...state.servicesByStack.of(stack).values()].flatMap(({ name, spec }) => {
    const node = state.nodes.get(spec.placement.projectNodeId) ?? state.nodes.get(projectNodeIdOf(state, spec));
    const binds = (spec.container.mounts ?? []).flatMap((mount) =>
      mount.type === 'bind' ? [[mount.target, mount.source]] : [],
    );
    return node
      ? {
          service: name.slice(stack.length + 1),
          node: { id: node.id, name: node.name },
          binds: Object.fromEntries(binds),
        }
      : [];
  });
}

/** The paths that the stack's services bind with no project's folder, which stay the nodes' wherever the file is kept. */
export function hostPathsOf(state: State, stack: string): Location['hostPaths'] {
  const services = [...state.servicesByStack.of(stack).values()].filter(({ spec }) => !spec.placement.projectNodeId);
  return Object.fromEntries(
    services.map(({ name, spec: { container } }) => [
      name.slice(stack.length + 1),
      (container.mounts ?? []).flatMap((mount) => (mount.type === 'bind' ? mount.source : [])),
    ]),
  );
}
