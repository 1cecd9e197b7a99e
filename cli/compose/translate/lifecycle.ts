// Translates restart policies, health checks and `depends_on`.
import type { Dependency, RestartPolicy } from '../../../shared/model/spec.ts';
import { durationNs } from '../schema/quantities.ts';
import type { Row } from './draft.ts';
import type { Field } from './field.ts';

const RESTART_CONDITIONS = new Map<string, RestartPolicy['condition']>([
  ['any', 'any'],
  ['always', 'any'],
  ['unless-stopped', 'any'],
  ['on-failure', 'on-failure'],
  ['none', 'none'],
  ['no', 'none'],
  // What a tool that speaks YAML 1.1 makes of an unquoted `no`.
  ['false', 'none'],
]);

export function milliseconds(field: Field | undefined): number | undefined {
  return field && durationNs(field.node) / 1e6;
}

/** The default is left out, so that writing it down replaces no task. */
function unlessDefault(policy: RestartPolicy): RestartPolicy | undefined {
  const { condition, ...rest } = policy;
  return condition === 'any' && Object.values(rest).every((value) => value === undefined) ? undefined : policy;
}

export const restart: Row = (field, { container }) => {
  const [, attempts] = /^on-failure:(\d+)$/.exec(field.text) ?? [];
  const condition = attempts ? 'on-failure' : RESTART_CONDITIONS.get(field.text);
  if (!condition) return field.node.fail('expected no, always, unless-stopped, on-failure or on-failure:N');
  container.restart = unlessDefault({ condition, maxAttempts: Number(attempts) || undefined });
};

/** Must run after `restart`, which it overrides. */
export const restartPolicy: Row = (field, { service, container, warn }) => {
  const older = service.get('restart');
  const olderCondition = container.restart?.condition ?? 'any';
  const written = field.get('condition');
  const condition = written ? RESTART_CONDITIONS.get(written.text) : olderCondition;
  if (!condition) return (written ?? field).node.fail('expected any, on-failure or none');
  const agrees = condition === olderCondition;
  if (older && !agrees) warn(older, 'restart is not applied, since deploy.restart_policy says otherwise');
  container.restart = unlessDefault({
    condition,
    maxAttempts: (field.get('max_attempts')?.number ?? (agrees ? container.restart?.maxAttempts : 0)) || undefined,
    delayMs: milliseconds(field.get('delay')),
    windowMs: milliseconds(field.get('window')) || undefined,
  });
};

export const healthcheck: Row = (field, { container }) => {
  if (field.get('disable')?.on) {
    container.healthcheck = { test: ['NONE'] };
    return;
  }
  const test = field.get('test')?.texts;
  const check = {
    test: test?.length ? test : undefined,
    intervalMs: milliseconds(field.get('interval')),
    timeoutMs: milliseconds(field.get('timeout')),
    startPeriodMs: milliseconds(field.get('start_period')),
    startIntervalMs: milliseconds(field.get('start_interval')) || undefined,
    retries: field.get('retries')?.number,
  };
  if (Object.values(check).some((value) => value !== undefined)) container.healthcheck = check;
};

const DEPENDENCY_CONDITIONS: Record<string, Dependency['condition']> = {
  service_healthy: 'healthy',
  service_completed_successfully: 'completed',
};

export const dependsOn: Row = (field, { spec }) => {
  const all = field.entries.map(([service, dependency]): Dependency => {
    const restart = dependency.get('restart');
    return {
      service,
      condition: DEPENDENCY_CONDITIONS[dependency.get('condition')?.text ?? ''] ?? 'started',
      optional: dependency.get('required')?.node.data === false || undefined,
      // Compose implies `restart` for `links` and shared namespaces. Berth needn't: names outlast tasks, and agents
      // rejoin namespaces.
      restart: restart?.node.origin.implied ? undefined : restart?.on,
    };
  });
  if (all.length > 0) spec.dependsOn = all;
};
