import { InputError } from '../../../shared/util/errors.ts';
import { LIMITS } from './limits.ts';

const [QUOTE, BACKSLASH, COMMA, OPEN_ARRAY, CLOSE_ARRAY, OPEN_OBJECT, CLOSE_OBJECT] = Buffer.from('"\\,[]{}');

/**
 * Refuses JSON that is too deep or has too many values, before parsing spends memory on it. Syntax is left to the
 * parser.
 */
export function checkJsonShape(bytes: Buffer, what: string): void {
  let [depth, values, isInString] = [0, 0, false];
  for (let at = 0; at < bytes.length; at++) {
    const byte = bytes[at];
    if (byte === QUOTE) isInString = !isInString;
    else if (isInString) at += Number(byte === BACKSLASH);
    else if (byte === COMMA) values++;
    else if (byte === CLOSE_ARRAY || byte === CLOSE_OBJECT) depth--;
    else if (byte === OPEN_ARRAY || byte === OPEN_OBJECT) {
      values++;
      if (++depth > LIMITS.jsonDepth) throw new InputError(`${what} is nested more than ${LIMITS.jsonDepth} deep`);
    }
  }
  if (values > LIMITS.jsonValues) throw new InputError(`${what} has more than ${LIMITS.jsonValues} values`);
}
