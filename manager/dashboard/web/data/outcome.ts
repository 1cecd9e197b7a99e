// The outcome of the latest action, which follows the cluster's progress until the change has converged or failed.

import type { QueryOf } from '../../../../shared/api/routes.ts';
import type { Applied, Progress } from '../../../../shared/api/schemas.ts';
import { messageOf } from '../../../../shared/util/errors.ts';
import { ApiError, call } from './api.ts';
import { sleep } from './hooks.ts';
import { Value } from './value.ts';

const POLL_MS = 500;
const GIVE_UP_MS = 600_000;
const MAX_FOLLOWED = 100;

export interface Outcome {
  message: string;
  warnings?: string[];
  /** The cluster is still working on it. */
  isUnderWay?: boolean;
}

export const outcome = new Value<Outcome | undefined>(undefined);

/** A change that the manager has accepted. */
export interface Accepted {
  /** Such as "Stopping shop" and "Stopped shop". */
  doing: string;
  done: string;
  /** After any other change, a service that is left stopped gets a warning. */
  isStop?: boolean;
  warnings?: string[];
  /** Left out if there is nothing to wait for. */
  progress?: QueryOf<'GET /v1/progress'> | undefined;
}

/** Follows the services that a change has touched, or its whole stack if it has removed one. */
export function accepted(
  words: Pick<Accepted, 'doing' | 'done' | 'isStop'>,
  { services, warnings, sequence }: Applied,
  stack?: string,
): Accepted {
  if (services.length === 0) return { ...words, done: 'Nothing was changed', warnings };
  const isWhole =
    stack !== undefined && (services.length > MAX_FOLLOWED || services.some(({ action }) => action === 'remove'));
  const scope = isWhole ? { stack } : { services: services.map(({ name }) => name).join() };
  return { ...words, warnings, progress: { ...scope, since: sequence } };
}

function outcomeOf(
  { doing, done, isStop, warnings = [] }: Accepted,
  { verdict, services, warnings: later }: Progress,
): Outcome {
  const notes = services.flatMap(({ name, message, verdict }) =>
    message && verdict !== 'converged' ? `${name}: ${message}` : [],
  );
  const all = [...new Set([...notes, ...warnings, ...later])];
  if (verdict === 'working') return { message: `${doing}…`, warnings: all, isUnderWay: true };
  if (verdict === 'failed') return { message: `${doing} failed`, warnings: all };
  if (isStop) return { message: done, warnings: all };
  const idle = services.filter(({ stopped }) => stopped).map(({ name, message }) => `${name}: ${message}`);
  return { message: done, warnings: [...idle, ...all] };
}

/** Ends early if the user dismisses the outcome, or begins another action. */
export async function report(change: Accepted): Promise<void> {
  const { doing, done, warnings = [], progress: query } = change;
  let shown: Outcome = query ? { message: `${doing}…`, warnings, isUnderWay: true } : { message: done, warnings };
  outcome.set(shown);
  for (const endMs = performance.now() + GIVE_UP_MS; query && shown.isUnderWay; await sleep(POLL_MS)) {
    const next = await call('GET /v1/progress', { query }).then(
      (progress) => outcomeOf(change, progress),
      (error: unknown): Outcome => ({
        ...shown,
        warnings: [messageOf(error)],
        isUnderWay: !(error instanceof ApiError && error.status < 500),
      }),
    );
    if (outcome.current !== shown) return;
    shown =
      performance.now() > endMs && next.isUnderWay
        ? { message: `${doing} has not finished`, warnings: next.warnings ?? [] }
        : next;
    outcome.set(shown);
  }
}
