import { either, inAnyCase, textMatching } from './json.ts';
import { dictionary } from './pairs.ts';
import { count, duration, integer, number, size } from './quantities.ts';
import { chain, list, oneOf, record, type Shape, shape, text, textSuchAs } from './shapes.ts';

const ALL = -1;
const DEVICE_COUNT = textMatching(`${inAnyCase('all')}|[-+]?\\d+`, 'a whole number, or all', { type: ['integer'] });

/** `restart` and `restart_policy` take each other's words. `false` is what YAML 1.1 makes of an unquoted `no`. */
export function restartCondition(more?: string): Shape {
  return textSuchAs(
    ['no', 'always', 'unless-stopped', 'on-failure', 'any', 'none', false],
    ['false', more ?? []].flat().join('|'),
  );
}

const rollout = record({
  parallelism: count,
  delay: duration,
  failure_action: textSuchAs(['pause', 'continue', 'rollback']),
  monitor: duration,
  max_failure_ratio: number,
  order: oneOf('start-first', 'stop-first'),
});

const deviceRequest = chain(
  record({
    capabilities: list(text),
    count: shape(DEVICE_COUNT, (node) => (node.text.toLowerCase() === 'all' ? node.with(ALL) : integer(node))),
    device_ids: list(text),
    driver: text,
    options: dictionary,
  }),
  (request) => {
    if (!request.get('device_ids')) return request.defaults({ count: ALL });
    return request.get('count') ? request.fail('"count" and "device_ids" exclude each other') : request;
  },
);

export const gpus: Shape = shape(
  either(textMatching('all', 'all, or a list of requests'), list(deviceRequest).schema),
  (node, context) => (node.text === 'all' ? node.make([{ count: ALL }]) : list(deviceRequest)(node, context)),
);

export const deploy = record({
  mode: textSuchAs(['replicated', 'global', 'replicated-job', 'global-job']),
  endpoint_mode: textSuchAs(['vip', 'dnsrr']),
  replicas: count,
  labels: dictionary,
  rollback_config: rollout,
  update_config: rollout,
  resources: record({
    limits: record({ cpus: number, memory: size, pids: integer }),
    reservations: record({
      cpus: number,
      memory: size,
      generic_resources: list(record({ discrete_resource_spec: record({ kind: text, value: number }) })),
      devices: list(deviceRequest),
    }),
  }),
  restart_policy: record({ condition: restartCondition(), delay: duration, max_attempts: count, window: duration }),
  placement: record({
    constraints: list(text),
    preferences: list(record({ spread: text })),
    max_replicas_per_node: count,
  }),
});
