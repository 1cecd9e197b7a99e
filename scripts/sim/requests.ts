import { changeNode } from '../../manager/core/commands/nodes.ts';
import { rebalance } from '../../manager/core/commands/rebalance.ts';
import {
  deployStack,
  removeStack,
  restartServices,
  rollBack,
  scaleServices,
} from '../../manager/core/commands/stacks.ts';
import type { Service } from '../../manager/core/state/records.ts';
import type { Command } from '../../manager/loop.ts';
import { StackSpec } from '../../shared/model/spec.ts';
import type { Setting } from './checks/history.ts';
import type { Request } from './scenario.ts';

const ACTOR = 'user';
/** These scenarios change replica counts and modes at random, which the user of a service with data has to confirm. */
const FORCED = { isForced: true };

/** Each service is a stack of its own, but for its mate. */
const fullName = (name: string): string => `${name}_${name}`;

const READERS = {
  image: (service: Service) => service.spec.container.image,
  replicas: (service: Service) => String(service.replicas),
  mode: (service: Service) => service.mode,
};

const UNFORESEEN = { mode: undefined, image: undefined, replicas: undefined };

function serviceSettings(name: string, values: { [Key in keyof typeof READERS]?: string | undefined }): Setting[] {
  return Object.entries(values).map(([key, value]) => ({
    key: `the ${key} of ${name}`,
    value,
    read({ services }) {
      const service = services.get(fullName(name));
      return service ? READERS[key as keyof typeof READERS](service) : 'gone';
    },
  }));
}

/** The production command behind a request, and what its acknowledgement promises. */
export function commandOf(request: Request): { command: Command<unknown>; settings: Setting[] } {
  switch (request.type) {
    case 'deploy': {
      const { name, mode, replicas, task, updateConfig } = request.spec;
      const stack = StackSpec.parse({
        name,
        services: [request.spec, ...(request.mate ? [request.mate] : [])],
        keep: [],
      });
      const mayRollBack = updateConfig?.failureAction === 'rollback';
      const values = { mode, image: task.container.image, replicas: replicas?.toString() };
      return {
        command: (tx) => deployStack(tx, stack, ACTOR, FORCED),
        settings: serviceSettings(name, mayRollBack ? UNFORESEEN : values),
      };
    }
    case 'scale':
      return {
        command: (tx) => scaleServices(tx, { [fullName(request.service)]: request.replicas }, ACTOR, FORCED),
        settings: serviceSettings(request.service, { replicas: String(request.replicas) }),
      };
    case 'restart':
      return { command: (tx) => restartServices(tx, [fullName(request.service)], ACTOR), settings: [] };
    case 'rollback':
      return {
        command: (tx) => rollBack(tx, request.service, undefined, ACTOR, FORCED),
        settings: serviceSettings(request.service, UNFORESEEN),
      };
    case 'rebalance':
      return { command: (tx) => rebalance(tx, [request.service], ACTOR), settings: [] };
    case 'remove':
      return {
        command: (tx) => removeStack(tx, request.service, ACTOR),
        settings: serviceSettings(request.service, { mode: 'gone', image: 'gone', replicas: 'gone' }),
      };
    case 'label': {
      const { host, key, value } = request;
      const change = value === undefined ? { removeLabels: [key] } : { setLabels: { [key]: value } };
      const read: Setting['read'] = (stored) => String(stored.nodeNamed(host)?.labels[key]);
      return {
        command: (tx) => changeNode(tx, host, change, ACTOR),
        settings: [{ key: `the ${key} of ${host}`, value: String(value), read }],
      };
    }
    case 'availability': {
      const { host, availability } = request;
      const read: Setting['read'] = (stored) => String(stored.nodeNamed(host)?.availability);
      return {
        command: (tx) => changeNode(tx, host, { availability }, ACTOR),
        settings: [{ key: `the availability of ${host}`, value: availability, read }],
      };
    }
  }
}
