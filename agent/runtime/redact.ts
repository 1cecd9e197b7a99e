import type { ContainerSpec } from '../../shared/model/spec.ts';

/** Shorter values, such as `1` or `on`, are hidden only behind their key: they would riddle any sentence. */
const MIN_SECRET_LENGTH = 4;
const MAX_QUOTED_LENGTH = 600;

/** Makes what an engine or a health check printed fit for a reason: one line, with no environment value. */
export function redact(text: string, ...holders: Pick<ContainerSpec, 'environment'>[]): string {
  const secrets = holders
    .flatMap(({ environment = {} }) => Object.entries(environment))
    .map(([key, value]) => (value.trim().length < MIN_SECRET_LENGTH ? `${key}=${value}` : value.trim()))
    .flatMap((secret) => [secret, JSON.stringify(secret).slice(1, -1)])
    .sort((a, b) => b.length - a.length);
  return secrets
    .reduce((rest, secret) => rest.replaceAll(secret, '***'), text)
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim()
    .slice(0, MAX_QUOTED_LENGTH);
}
