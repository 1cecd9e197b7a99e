// Commands on nodes: join, replace, label, drain and remove.

import type { NodeChange } from '../../../shared/api/schemas.ts';
import { stagingVolumeOf } from '../../../shared/model/storage.ts';
import type { JoinAnswer, JoinRequest } from '../../../shared/protocol/messages.ts';
import { sameContent, sha256 } from '../../../shared/util/canonical.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { plural } from '../../../shared/util/quantity.ts';
import { someNames } from '../../../shared/util/text.ts';
import { emitNodeEvent } from '../state/events.ts';
import { findNode } from '../state/find.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { Node, Task, Token } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';
import { listInWords } from '../storage/messages.ts';
import { describe } from '../storage/mounts.ts';
import { pinLastCopies, pinsHolding } from '../storage/pinning.ts';

export const MAX_NODES = 20_000;
const MAX_NODE_LABELS = 500;
const MAX_REMOVED_NODES = 1000;

function checkLabelCount(labels: Record<string, string>): void {
  if (Object.keys(labels).length > MAX_NODE_LABELS)
    throw new InputError(`a node takes at most ${MAX_NODE_LABELS} labels`);
}

function addNode(tx: Transaction, { name, labels }: JoinRequest, secretHash: string, token: Token): Node {
  const { state } = tx;
  // Reusing the name would let anyone with a join token take over a silent node's tasks.
  if (state.nodesByName.has(name)) {
    const waysOut = `give this one another --name, or, if it replaces that one, run "berth node rm ${name}" first`;
    throw new Refusal('conflict', `a node named ${name} has already joined; ${waysOut}`);
  }
  if (state.nodes.size >= MAX_NODES) throw new Refusal('conflict', `a cluster takes at most ${MAX_NODES} nodes`);
  checkLabelCount(labels);
  const node = state.nodes.put({
    id: tx.random.id(),
    name,
    role: token.role ?? 'worker',
    labels,
    availability: 'active',
    // The node becomes ready when its agent first connects.
    status: 'down',
    secretHash,
    agentVersion: '',
    hostname: '',
    address: '',
    fingerprint: {},
  });
  state.removedNodes.delete(secretHash);
  emitNodeEvent(tx, node, 'joined', `joined as a ${node.role}`, token.name);
  return node;
}

/** Remembers a node's secret as removed, so that its agent is told why it is refused. */
function retireSecret({ state, nowMs }: Transaction, { secretHash, name }: Node): void {
  state.removedNodes.put({ secretHash, name, removedAtMs: nowMs });
  const newestFirst = [...state.removedNodes.values()].sort((a, b) => b.removedAtMs - a.removedAtMs);
  for (const old of newestFirst.slice(MAX_REMOVED_NODES)) state.removedNodes.delete(old.secretHash);
}

/** Refuses to replace a node whose agent may still be alive. */
function checkIsGone({ state }: Transaction, { id, name, status, address }: Node): void {
  const presence = state.presenceOf(id);
  if (presence === 'heard')
    throw new Refusal('conflict', `the node ${name} is alive, at ${address}; give this one another --name`);
  // A restored manager marks no node down while most are silent, as they are if its address has changed. So after a
  // restore, silence is enough.
  if (presence === 'expected' || (status !== 'down' && !state.cluster.restored))
    throw new Refusal('unavailable', `waiting to be sure that the earlier ${name} is gone, before taking its place`);
}

/**
 * Gives an existing node to a new agent. The node keeps its labels, tasks, pins, subnet and the volumes that moves left
 * on it.
 */
function replaceNode(tx: Transaction, { name }: JoinRequest, secretHash: string, token: Token): Node {
  const { state } = tx;
  const before = state.nodesByName.get(name);
  if (!before || before.secretHash !== token.replaces)
    throw new Refusal('forbidden', 'this token was made to replace another node, or has been used');
  checkIsGone(tx, before);
  // The new agent has no record of the volumes that the old one saw. Without `isInherited` it would let Docker recreate
  // a lost volume, empty.
  for (const pin of [...state.pins.byNode.of(before.id).values()])
    state.pins.tables.pin.put({ ...pin, isInherited: true, unprovenBy: undefined });
  retireSecret(tx, before);
  state.removedNodes.delete(secretHash);
  emitNodeEvent(tx, before, 'replaced', 'was taken over by a new agent', token.name);
  return state.nodes.put({ ...before, secretHash });
}

/**
 * Adds a node, or replaces one if the token says so. A join that is repeated with the same secret gets the same answer.
 */
export function joinNode(tx: Transaction, request: JoinRequest, token: Token): JoinAnswer {
  const secretHash = sha256(request.secret);
  const enter = token.replaces === undefined ? addNode : replaceNode;
  const node = tx.state.nodesBySecretHash.get(secretHash) ?? enter(tx, request, secretHash, token);
  return { clusterId: tx.state.cluster.id, nodeId: node.id, name: node.name };
}

function labelChanges(before: Node['labels'], after: Node['labels']): string {
  const changed = Object.keys({ ...before, ...after }).filter((key) => before[key] !== after[key]);
  return someNames(changed.map((key) => (Object.hasOwn(after, key) ? `${key}=${after[key]}` : `${key} removed`)));
}

export function changeNode(tx: Transaction, name: string, change: NodeChange, actor: string): Node {
  const before = findNode(tx.state, name);
  const { availability = before.availability, setLabels, removeLabels = [] } = change;
  const removed = new Set(removeLabels);
  const labels = Object.fromEntries(
    Object.entries({ ...before.labels, ...setLabels }).filter(([key]) => !removed.has(key)),
  );
  checkLabelCount(labels);
  const relabelled = !sameContent(labels, before.labels);
  if (!relabelled && availability === before.availability) return before;
  if (relabelled)
    emitNodeEvent(tx, before, 'labelled', `had its labels changed: ${labelChanges(before.labels, labels)}`, actor);
  if (availability !== before.availability)
    emitNodeEvent(tx, before, availability, `was set to ${availability}`, actor);
  return tx.state.nodes.put({ ...before, availability, labels });
}

/** Describes the data on a node that deployed services are pinned to, if there is any. */
function dataInUseOn({ state }: Transaction, node: Node): string | undefined {
  const pins = [...state.pins.byNode.of(node.id).values()].filter((pin) => {
    const spec = state.services.get(pin.service)?.spec;
    return spec && pinsHolding(state, spec, pin.slot).includes(pin);
  });
  return pins.length > 0 ? listInWords(pins.map((pin) => `${describe(pin)} of ${pin.service}`)) : undefined;
}

/** Removes a node. Without `force`, it refuses a live node that still has tasks, or data in use. */
export function removeNode(tx: Transaction, name: string, force: boolean, actor: string): Node {
  const { state } = tx;
  const node = findNode(state, name);
  const tasks = [...state.tasksByNode.of(node.id).values()];
  const held = tasks.filter(holdsRoom).length;
  const data = dataInUseOn(tx, node);
  const isGuarded = !force && node.status === 'ready' && state.presenceOf(node.id) !== 'silent';
  if (held > 0 && isGuarded) {
    throw new Refusal(
      'conflict',
      `${node.name} still runs ${plural(held, 'task')}; drain it first${data ? `, with --with-data for ${data}` : ''}, or use --force`,
    );
  }
  if (data && isGuarded) {
    throw new Refusal(
      'conflict',
      `${node.name} has ${data}; "berth node drain ${node.name} --with-data" moves that elsewhere, and with --force its service waits for it`,
    );
  }
  pinLastCopies(state, node);
  // Keep a task that has finished its one run. Without that record, a migration would run again.
  const isDone = (task: Task): boolean => isWanted(task) && ['complete', 'failed'].includes(task.status.state);
  for (const task of tasks) if (!isDone(task)) state.tasks.delete(task.id);
  state.nodes.delete(node.id);
  retireSecret(tx, node);
  const copies = [...state.volumes.tables.standby.values()]
    .filter(({ nodeId, liveNodeId }) => [nodeId, liveNodeId].includes(node.id))
    .map(
      ({ service, stagingId }) =>
        `; its standby copy of ${service} stays there, in the volume ${stagingVolumeOf(stagingId)}`,
    );
  const removed = data ? `was removed with ${data}, which will be waited for` : 'was removed';
  emitNodeEvent(tx, node, 'removed', removed + copies.join(''), actor);
  return node;
}
