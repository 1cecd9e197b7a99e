// The order of an update whose `update_config` gives none.
import { writerOf } from '../../../shared/model/writers.ts';
import { isPerNode } from '../state/queries.ts';
import type { Service, Spec, Task } from '../state/records.ts';
import type { State } from '../state/state.ts';
import { anonymousTargetsOf, dataOf } from '../storage/mounts.ts';
import { consumersOf } from '../storage/sharing.ts';
import { wantsOneCopy } from '../storage/writers.ts';
import { obstacleToOverlap } from './fit.ts';

/** Whether a spec uses something that a second container might find taken, or might damage. */
function isExclusive(state: State, spec: Spec): boolean {
  const { settings, devices, deviceRequests, shares, networks = [] } = spec.container;
  const hasFixedAddress = networks.some((each) => each.ipv4Address ?? each.ipv6Address ?? each.macAddress);
  const hasFixedIdentity = hasFixedAddress || Boolean(settings?.containerName ?? settings?.macAddress);
  const usesHardware = Boolean(devices?.length || deviceRequests?.length || settings?.privileged);
  const { mounts } = writerOf(spec.stack, spec.service, spec.container);
  const hasData = [...mounts, ...dataOf(state, spec, '1')].some(({ writes }) => writes);
  const usesOthers = Boolean(shares ?? settings?.volumesFrom?.length);
  return hasFixedIdentity || usesHardware || hasData || usesOthers;
}

/**
 * Whether a slot starts its new task before it stops the old. That is so for a service's only replica if it serves on
 * the cluster network, since nothing else would answer meanwhile, and only where two copies can't get in each other's way.
 */
export function startsFirstByDefault(state: State, service: Service, current: Task, successor: Task): boolean {
  if (isPerNode(service) || service.replicas !== 1 || !current.status.listening?.ports.length) return false;
  if ([current, successor].some(({ spec, grants }) => !grants?.address || isExclusive(state, spec))) return false;
  if (anonymousTargetsOf(current).length > 0 || wantsOneCopy(state, service, current)) return false;
  return consumersOf(state, service.spec).length === 0 && obstacleToOverlap(state, current, successor) === undefined;
}
