// `berth run`: a one-off task with a service's image, settings, data and networks.

import { rewriteTemplated } from '../../../shared/model/container-templates.ts';
import type { Mount } from '../../../shared/model/mount.ts';
import type { ContainerSpec } from '../../../shared/model/spec.ts';
import { shortVolumeName } from '../../../shared/model/storage.ts';
import { expandTemplates } from '../../../shared/model/templates.ts';
import { isStateFolder } from '../../../shared/model/writers.ts';
import type { RunRequest } from '../../../shared/protocol/exec.ts';
import { isAtLeast, SINCE } from '../../../shared/protocol/gates.ts';
import { Refusal, Unconfirmed } from '../../../shared/util/errors.ts';
import { modeOf } from '../orchestrator/modes.ts';
import { internSpec } from '../orchestrator/release.ts';
import { Affinities } from '../scheduler/affinity/affinities.ts';
import { judgeOf } from '../scheduler/judge.ts';
import { offerTo } from '../scheduler/offers.ts';
import { assign, candidatesFor } from '../scheduler/schedule.ts';
import { findNode, findService } from '../state/find.ts';
import { baseOf, holdsRoom, isAnswering, isPerNode, isWanted, jobSlot } from '../state/queries.ts';
import type { Node, Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { createTask, retire } from '../state/tasks.ts';
import type { Transaction } from '../state/transaction.ts';
import { pinsHolding, projectNodeIdOf } from '../storage/pinning.ts';
import { duplicatedData, writesToShare } from '../storage/writers.ts';

const SUFFIX = '.run';

/** The service's container, without what only one container can have and what would send it the service's traffic. */
function containerFor({ container }: Spec, request: RunRequest): ContainerSpec {
  const { settings = {}, networks } = container;
  const variables = (request.environment ?? []).map((pair) => pair.split(/=(.*)/s).slice(0, 2));
  return {
    ...container,
    entrypoint: request.entrypoint ?? container.entrypoint,
    // As in Docker, another entrypoint doesn't get the arguments that were meant for the usual one.
    command: request.command ?? (request.entrypoint ? undefined : container.command),
    environment: { ...container.environment, ...Object.fromEntries(variables) },
    labels: { 'traefik.enable': 'false' },
    ports: undefined,
    restart: { condition: 'none' },
    healthcheck: { test: ['NONE'] },
    reservations: undefined,
    networks: networks?.map((network) => ({
      ...network,
      ...{ aliases: [], ipv4Address: undefined, ipv6Address: undefined, macAddress: undefined },
    })),
    settings: {
      ...settings,
      ...{ containerName: undefined, macAddress: undefined, postStart: undefined, preStop: undefined },
      user: request.user ?? settings.user,
      workingDir: request.workingDir ?? settings.workingDir,
    },
  };
}

/** Mounts these volumes by name, where the container would get new anonymous ones. The first for a target wins. */
function withVolumes(volumes: { name: string; target: string }[], container: ContainerSpec): ContainerSpec {
  const byTarget = new Map(container.mounts?.map((mount): [string, Mount] => [mount.target, mount]));
  for (const { name: source, target } of volumes) {
    const mount = byTarget.get(target) ?? { type: 'volume', target };
    if (mount.type === 'volume' && !mount.source) byTarget.set(target, { ...mount, source });
  }
  return { ...container, mounts: byTarget.size > 0 ? [...byTarget.values()] : undefined };
}

/** The replica number, or for a global service the node's id, whose data and node the task gets. */
function chooseSlot(state: State, service: Service, { slot, node }: RunRequest): string {
  const nodeId = node === undefined ? undefined : findNode(state, node).id;
  const slots = modeOf(service).slots(state, service);
  if (slots.length === 0) slots.push('1');
  if (slot !== undefined) {
    const base = isPerNode(service) ? findNode(state, slot).id : slot;
    if (slots.includes(base)) return base;
    throw new Refusal('not-found', `${service.name} has no slot ${slot}; see "berth ps ${service.name}"`);
  }
  const tasks = state.tasksOf(service.name).filter((task) => task.nodeId === (nodeId ?? task.nodeId));
  const basesOf = (some: Task[]): Set<string> => new Set(some.map(baseOf));
  const usable = tasks.filter((task) => isAnswering(state, task.nodeId));
  const [live, earlier] = [basesOf(usable.filter(holdsRoom)), basesOf(usable)];
  const fallback = isPerNode(service) ? nodeId : undefined;
  return slots.find((base) => live.has(base)) ?? slots.find((base) => earlier.has(base)) ?? fallback ?? slots[0] ?? '1';
}

/** The node on which the slot runs or last ran, or else one that its data, group and project allow. */
function chooseNode(state: State, service: Service, task: Task, asked: string | undefined): Node {
  const base = task.oneOff?.slot ?? '1';
  const own = state.tasksOf(service.name).filter((each) => baseOf(each) === base && each.nodeId);
  const slot = service.job ? jobSlot(base, service.job.run) : base;
  const replica: Task = {
    ...task,
    spec: service.spec,
    slot,
    run: service.job?.run,
    desired: 'ready',
    oneOff: undefined,
  };
  const affinity = new Affinities(state).of(replica);
  const live = own.find((each) => isWanted(each) && holdsRoom(each));
  const objectionOn = (node: Node): string | undefined => {
    if (!isAtLeast(node.agentVersion, SINCE.run)) return `has agent ${node.agentVersion}, and this needs ${SINCE.run}`;
    const rules = node.id === live?.nodeId ? [] : (affinity?.rules ?? []);
    const ofData = rules.map((rule) => rule.objection(node)).find(Boolean);
    return ofData ?? judgeOf(state, task.spec).allObjections(offerTo(state, node, task))[0]?.message;
  };
  const isAllowed = ({ id }: Node): boolean => affinity?.nodeIds?.includes(id) ?? true;
  const rank = (node: Node): number =>
    (node.id === (live ?? own.at(-1))?.nodeId ? 1000 : 0) +
    (isAllowed(node) ? 100 : 0) +
    (affinity?.scores.get(node.id) ?? 0);
  const nodes = asked === undefined ? candidatesFor(state, service, replica) : [findNode(state, asked)];
  const node = nodes.sort((a, b) => rank(b) - rank(a)).find((each) => !objectionOn(each));
  if (node) return node;
  const causes = nodes.slice(0, 3).map((each) => `${each.name}: ${objectionOn(each)}`);
  throw new Refusal(
    'conflict',
    `no node can run a container of ${service.name} (${causes.join('; ') || 'none has joined'})`,
  );
}

/** The service's containers, one-off ones too, that may be using the data that a one-off task on that node gets. */
function othersBeside(state: State, service: Service, nodeId: string): Task[] {
  return [...state.tasksOf(service.name), ...state.oneOffs.values()].filter(
    (other) => holdsRoom(other) && (other.nodeId === nodeId || writesToShare(state, other)),
  );
}

function writtenBy({ spec, status }: Task): ContainerSpec {
  return withVolumes(status.volumes ?? [], spec.container);
}

/** Rule "no second writer": the service's own program must not run twice on its data. */
function risksOf(service: Service, spec: Spec, others: Task[]): string[] {
  return others
    .flatMap((other) => {
      const data = duplicatedData(spec, { ...other.spec, container: writtenBy(other) });
      if (data === undefined) return [];
      const wayOut = other.oneOff
        ? 'let the other "berth run" end first'
        : `give another command, use "berth exec", or run "berth stop ${service.name}" first`;
      return `this would start the program of ${service.name} a second time on ${shortVolumeName(data)}; ${wayOut}`;
    })
    .slice(0, 1);
}

/**
 * The targets at which another container writes to a database's files. No command line shows all that a command will
 * start, and PostgreSQL's own lock doesn't work across containers, so a one-off task may only read there.
 */
function databasesInUse({ container, placement }: Spec, others: Task[]): string[] {
  const theirs = others.flatMap((other) => writtenBy(other).mounts ?? []);
  const sourceOf = (mount: Mount): string | undefined => ('source' in mount ? mount.source : undefined);
  return (container.mounts ?? []).flatMap((mount) => {
    const { target, readOnly } = mount;
    const isInUse = theirs.some(
      (each) => !each.readOnly && each.target === target && sourceOf(each) === sourceOf(mount),
    );
    const isDatabase =
      !readOnly && sourceOf(mount) && isStateFolder(target) && !placement.multiWriter?.includes(target);
    return isDatabase && isInUse ? target : [];
  });
}

/** What the user is told when a one-off task starts. */
export function warningFor({ oneOff }: Task): string | undefined {
  if (!oneOff?.readOnly) return undefined;
  const wayOut = `to write there, use "berth exec" or stop ${oneOff.service} first`;
  return `${oneOff.readOnly.join(', ')} is read-only, since another container is using it; ${wayOut}`;
}

/** Makes and places a one-off task. It stays until `endOneOff`, and starts only once a client is attached to it. */
export function startOneOff(tx: Transaction, request: RunRequest, actor: string): Task {
  const { state } = tx;
  const service = findService(state, request.of);
  const { stack, spec: ofService } = service;
  const name = service.name + SUFFIX;
  if (state.services.get(name)) throw new Refusal('conflict', `the service ${name} has the name that this needs`);
  const { platforms, imagePlatforms, constraints, multiWriter } = ofService.placement;
  const projectNodeId = projectNodeIdOf(tx.state, ofService);
  const placement = { platforms, imagePlatforms, constraints, projectNodeId, multiWriter };
  const specWith = (container: ContainerSpec): Spec =>
    internSpec(state, stack, name, {
      mode: 'replicated',
      task: { container, placement, imageDigest: ofService.imageDigest },
    });

  let number = 1;
  while (state.slotTasks(name, String(number)).length > 0) number++;
  const base = chooseSlot(state, service, request);
  const { stdin, tty, size } = request;
  const isAlone = !state
    .tasksOf(service.name)
    .some((each) => baseOf(each) === base && isWanted(each) && each.status.containerId && holdsRoom(each));
  const oneOff = { service: service.name, slot: base, isAlone, attach: { stdin, tty, size } };
  // A volume's name may have templates, which must give the names of the slot's own volumes.
  const { mounts } = rewriteTemplated(ofService.container, (text) =>
    expandTemplates(text, { Service: { ID: service.name, Name: service.name }, Task: { Slot: base } }),
  );
  const container = { ...containerFor(ofService, request), mounts };
  const pending = createTask(tx, specWith(container), String(number), { desired: 'running', oneOff });
  const node = chooseNode(state, service, pending, request.node);
  const last = state
    .tasksOf(service.name)
    .findLast((each) => baseOf(each) === base && each.nodeId === node.id && each.status.volumes);
  // A volume that was moved has a pin, and no container here yet. One that has not been written to has no pin.
  const pinned = pinsHolding(state, ofService, base).flatMap(({ isAnonymous, name, target }) =>
    isAnonymous && target ? { name, target } : [],
  );
  const volumes = [...pinned, ...(last?.status.volumes ?? [])];
  const asked = specWith(withVolumes(volumes, container));
  const others = othersBeside(state, service, node.id);
  const risks = risksOf(service, asked, others);
  if (risks.length > 0 && !request.force) throw new Unconfirmed(risks);
  const readOnly = request.force ? [] : databasesInUse(asked, others);
  const guarded = asked.container.mounts?.map((mount) =>
    readOnly.includes(mount.target) ? { ...mount, readOnly: true } : mount,
  );
  const spec = specWith({ ...asked.container, mounts: guarded });
  if (!state.isUsed(asked) && asked !== spec) state.specs.delete(asked.id);
  const task = assign(
    state,
    { ...pending, spec, oneOff: { ...oneOff, ...(readOnly.length > 0 && { readOnly }) } },
    node,
  );

  // The command is left out of the event, because people put passwords in it.
  const message = `a one-off container of ${service.name} was started on ${node.name}`;
  tx.emit({ type: 'task.run', message, stack, service: service.name, task: task.id, node: node.name, actor });
  return task;
}

/** Stops a one-off task if it still runs. Its record and its container go once it has ended. */
export function endOneOff(tx: Transaction, id: string, reason = 'its client has gone'): void {
  const task = tx.state.tasks.get(id);
  if (task && isWanted(task)) retire(tx, task, reason);
}

/** For a manager that begins to lead. The clients of one-off tasks were connected to the manager before it. */
export function endOneOffs(tx: Transaction): void {
  for (const id of [...tx.state.oneOffs.keys()]) endOneOff(tx, id);
}
