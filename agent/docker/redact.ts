import { cleanOutput, type Given } from '../../shared/model/reasons.ts';

const MAX_QUOTED_LENGTH = 600;

export function oneLine(text: string): string {
  return text
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .trim()
    .slice(0, MAX_QUOTED_LENGTH);
}

/** Makes what an engine, a health check or a hook printed fit for a reason: one line, with no value or argument. */
export function redact(text: string, container: Given): string {
  return oneLine(cleanOutput(text, container));
}
