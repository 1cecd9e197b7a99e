// Warnings about standbys that can't do what the file expects, and about what a failover or move has changed for a deploy.

import { SINCE } from '../../../../shared/protocol/gates.ts';
import { isEligible } from '../../scheduler/affinity/groups.ts';
import { nodeNameOf } from '../../state/find.ts';
import { mayStage } from '../../state/queries.ts';
import type { Node, Service } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import type { Transaction } from '../../state/transaction.ts';
import { namesOf } from '../../storage/messages.ts';
import { dataOf } from '../../storage/mounts.ts';
import { projectNodeIdOf } from '../../storage/pinning.ts';
import { liveDataOf } from '../volumes/standbys.ts';

/** `live` is undefined until the service has a node. `able` are the nodes that could run it or keep its copy. */
function managerWarning(state: State, name: string, live: Node | undefined, able: Node[]): string | undefined {
  const [manager, another] = [...state.nodes.values()].filter(({ role }) => role === 'manager');
  if (!manager || another || !able.includes(manager)) return undefined;
  if (live === manager)
    return `${name} has failover: auto, but runs on the manager's host, ${manager.name}; if that is lost, nothing fails it over unless a standby manager takes over`;
  if (able.length > 2) return undefined;
  const cause = live
    ? `its standby can only be on the manager's host, ${manager.name}`
    : `it or its standby has to be on the manager's host, ${manager.name}`;
  return `${name} has failover: auto, and ${cause}, so losing that machine stops the service; add a node, or use failover: manual`;
}

function standbyWarning(state: State, service: Service): string | undefined {
  const { name, spec, standby, replicas } = service;
  if (!standby || replicas === 0) return undefined;
  const lacks = `${name} asks for a standby, but`;
  if (replicas > 1) return `${lacks} has ${replicas} replicas, and gets one only with a single replica`;
  const data = liveDataOf(state, service);
  if (
    !data &&
    !dataOf(state, spec, '1').some(({ writes, isLifted, isNetworked }) => writes && !isLifted && !isNetworked)
  )
    return `${lacks} writes to no volume or folder on its node, so there is nothing to copy unless its image has a VOLUME`;
  const home = projectNodeIdOf(state, spec);
  const live = state.nodes.get(data?.nodeId ?? home);
  // The project's folder holds a service on its node only until a failover, which takes the folder's data along.
  const suits = (node: Node): boolean => (home ? node.availability === 'active' : isEligible(state, spec, node));
  const fitting = [...state.nodes.values()].filter((node) => node === live || suits(node));
  if (fitting.length < 2) return `${lacks} no second node could run it`;
  const able = fitting.filter(mayStage);
  if (able.length < 2 || (live && !able.includes(live)))
    return `${lacks} that needs agent ${SINCE.staging} on its node and one other; upgrade ${namesOf(fitting.filter((node) => !mayStage(node)))}`;
  return standby.failover === 'auto' ? managerWarning(state, name, live, able) : undefined;
}

function movedProjectWarning(state: State, { name, spec }: Service): string | undefined {
  const [deployedFrom, bound] = [spec.placement.projectNodeId, projectNodeIdOf(state, spec)];
  if (bound === deployedFrom) return undefined;
  const [here, there] = [nodeNameOf(state, deployedFrom), nodeNameOf(state, bound)];
  return `${name} binds the copy of the project's folder on ${there}, where Berth has moved its data, so edits in the folder on ${here} don't reach it; edit the files on ${there}, or move the data back`;
}

export function standbyWarnings({ state }: Transaction, stack: string): string[] {
  return [...state.servicesByStack.of(stack).values()].flatMap((service) =>
    [standbyWarning(state, service), movedProjectWarning(state, service)].flatMap((warning) => warning ?? []),
  );
}
