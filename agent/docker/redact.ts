import { cleanOutput, type KnownSpec } from '../../shared/model/reasons.ts';

const MAX_QUOTED_LENGTH = 600;

export function oneLine(text: string): string {
  return text
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim()
    .slice(0, MAX_QUOTED_LENGTH);
}

/**
 * Makes the output of the engine, a health check or a hook fit for a task's reason: one line, with the container's
 * environment values and arguments hidden.
 */
export function redact(text: string, container: KnownSpec): string {
  return oneLine(cleanOutput(text, container));
}
