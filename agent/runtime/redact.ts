import { hider, MIN_SECRET_LENGTH } from '../../shared/hide.ts';
import type { ContainerSpec } from '../../shared/model/spec.ts';

const MAX_QUOTED_LENGTH = 600;

/** Makes what an engine or a health check printed fit for a reason: one line, with no environment value. */
export function redact(text: string, ...holders: Pick<ContainerSpec, 'environment'>[]): string {
  const secrets = holders
    .flatMap(({ environment = {} }) => Object.entries(environment))
    // A short value is hidden only behind its key.
    .map(([key, value]) => (value.trim().length < MIN_SECRET_LENGTH ? `${key}=${value}` : value.trim()));
  return hider(secrets)(text)
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim()
    .slice(0, MAX_QUOTED_LENGTH);
}
