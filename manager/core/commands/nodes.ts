import type { NodeChange } from '../../../shared/api/schemas.ts';
import type { JoinAnswer, JoinRequest } from '../../../shared/protocol/messages.ts';
import { sameContent, sha256 } from '../../../shared/util/canonical.ts';
import { InputError, Refusal } from '../../../shared/util/errors.ts';
import { plural } from '../../../shared/util/quantity.ts';
import { emitNodeEvent } from '../state/events.ts';
import { findNode } from '../state/find.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import type { Node, Task, Token } from '../state/records.ts';
import type { Transaction } from '../state/transaction.ts';
import { inWords } from '../storage/messages.ts';
import { describe } from '../storage/mounts.ts';
import { pinLastCopies, pinsHolding } from '../storage/pinning.ts';

export const MAX_NODES = 20_000;
export const MAX_NODE_LABELS = 500;
const MAX_REMOVED_NODES = 1000;

function checkLabelCount(labels: Record<string, string>): void {
  if (Object.keys(labels).length > MAX_NODE_LABELS)
    throw new InputError(`a node takes at most ${MAX_NODE_LABELS} labels`);
}

function admit(tx: Transaction, { name, labels }: JoinRequest, secretHash: string, token: Token): Node {
  const { state } = tx;
  // Handing a name over would let anyone with a join token take a silent node's tasks.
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
    // Until its agent says hello.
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

function retireSecret({ state, nowMs }: Transaction, { secretHash, name }: Node): void {
  state.removedNodes.put({ secretHash, name, removedAtMs: nowMs });
  const newestFirst = [...state.removedNodes.values()].sort((a, b) => b.removedAtMs - a.removedAtMs);
  for (const old of newestFirst.slice(MAX_REMOVED_NODES)) state.removedNodes.delete(old.secretHash);
}

function checkIsGone({ state }: Transaction, { id, name, status, address }: Node): void {
  const presence = state.presenceOf(id);
  if (presence === 'heard')
    throw new Refusal('conflict', `the node ${name} is alive, at ${address}; give this one another --name`);
  // A restored manager holds back from calling nodes down while most are silent, as they are if its address is new.
  if (presence === 'expected' || (status !== 'down' && !state.cluster.restored))
    throw new Refusal('unavailable', `waiting to be sure that the earlier ${name} is gone, before taking its place`);
}

/** The record stays, and with it the node's labels, tasks, pins, subnet and what moves have left on it. */
function replace(tx: Transaction, { name }: JoinRequest, secretHash: string, token: Token): Node {
  const { state } = tx;
  const before = state.nodesByName.get(name);
  if (!before || before.secretHash !== token.replaces)
    throw new Refusal('forbidden', 'this token was made to replace another node, or has been used');
  checkIsGone(tx, before);
  // What the earlier agent had seen is lost with it, and the new one would let Docker make a lost volume anew, empty.
  for (const pin of [...state.pins.byNode.of(before.id).values()])
    state.pins.tables.pin.put({ ...pin, isInherited: true, unprovenBy: undefined });
  retireSecret(tx, before);
  state.removedNodes.delete(secretHash);
  emitNodeEvent(tx, before, 'replaced', 'was taken over by a new agent', token.name);
  return state.nodes.put({ ...before, secretHash });
}

export function joinNode(tx: Transaction, request: JoinRequest, token: Token): JoinAnswer {
  const secretHash = sha256(request.secret);
  const enter = token.replaces === undefined ? admit : replace;
  const node = tx.state.nodesBySecretHash.get(secretHash) ?? enter(tx, request, secretHash, token);
  return { clusterId: tx.state.cluster.id, nodeId: node.id, name: node.name };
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
  if (relabelled) emitNodeEvent(tx, before, 'labelled', 'had its labels changed', actor);
  if (availability !== before.availability)
    emitNodeEvent(tx, before, availability, `was set to ${availability}`, actor);
  return tx.state.nodes.put({ ...before, availability, labels });
}

function dataInUseOn({ state }: Transaction, node: Node): string | undefined {
  const pins = [...state.pins.byNode.of(node.id).values()].filter((pin) => {
    const spec = state.services.get(pin.service)?.spec;
    return spec && pinsHolding(state, spec, pin.slot).includes(pin);
  });
  return pins.length > 0 ? inWords(pins.map((pin) => `${describe(pin)} of ${pin.service}`)) : undefined;
}

export function removeNode(tx: Transaction, name: string, force: boolean, actor: string): Node {
  const { state } = tx;
  const node = findNode(state, name);
  const tasks = [...state.tasksByNode.of(node.id).values()];
  const held = tasks.filter(holdsRoom).length;
  const isAsked = !force && node.status === 'ready' && state.presenceOf(node.id) !== 'silent';
  if (held > 0 && isAsked) {
    throw new Refusal('conflict', `${node.name} still runs ${plural(held, 'task')}; drain it first, or use --force`);
  }
  const data = dataInUseOn(tx, node);
  if (data && isAsked) {
    throw new Refusal(
      'conflict',
      `${node.name} has ${data}; "berth volume move" takes a volume elsewhere, and with --force its service waits for it`,
    );
  }
  pinLastCopies(state, node);
  // A task that has had its one run stays as the record of that, or a migration would be run again.
  const isDone = (task: Task): boolean => isWanted(task) && ['complete', 'failed'].includes(task.status.state);
  for (const task of tasks) if (!isDone(task)) state.tasks.delete(task.id);
  state.nodes.delete(node.id);
  retireSecret(tx, node);
  emitNodeEvent(
    tx,
    node,
    'removed',
    data ? `was removed with ${data}, which will be waited for` : 'was removed',
    actor,
  );
  return node;
}
