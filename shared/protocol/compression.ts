// A manager's message is JSON in a WebSocket text message. To an agent with `SINCE.compressedMessages` it may also be a
// binary message: the start of the JSON, a line feed, and the rest of it deflated. Many agents' messages can so share
// one compressed end, which WebSocket's own compression would work out again for each connection.
import { constants, deflateSync, inflateSync } from 'node:zlib';
import { MAX_MANAGER_MESSAGE_BYTES } from './messages.ts';

/** `JSON.stringify` writes none. */
const LINE_FEED = '\n';

/** What follows the plain start in a binary message. */
export function compressEnd(json: Buffer): Buffer {
  return Buffer.concat([Buffer.from(LINE_FEED), deflateSync(json, { level: constants.Z_BEST_SPEED })]);
}

/** The JSON of a binary message. Throws if that is damaged, or larger than a text message may be. */
export function decompress(message: Buffer): string {
  const at = message.indexOf(LINE_FEED);
  const end = inflateSync(message.subarray(at + 1), { maxOutputLength: MAX_MANAGER_MESSAGE_BYTES });
  return message.toString('utf8', 0, at) + end.toString();
}
