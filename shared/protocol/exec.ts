import { z } from 'zod';
import { Attach, TerminalSize } from '../model/task.ts';

// The messages of `berth exec`, `run` and `cp`. The CLI opens a WebSocket to the manager, which relays them over the agent's
// connection. Data is acknowledged from end to end, so that no side has to pause its socket and thereby miss that it
// has closed.

export const EXEC_PATH = '/v1/exec';
export const MAX_EXEC_MESSAGE_BYTES = 1024 * 1024;
/** The bytes that one `input` or `data` message may hold. */
const MAX_CHUNK_BYTES = 64 * 1024;

const Text = z.string().refine((text) => !text.includes('\0'), 'it holds a NUL byte');
const Bytes = z.base64().max(4 * Math.ceil(MAX_CHUNK_BYTES / 3));

export const ExecCommand = z.object({
  command: z.array(Text).min(1),
  ...Attach.shape,
  user: Text.optional(),
  workingDir: Text.optional(),
  /** `KEY=VALUE` */
  environment: z.array(Text).optional(),
});

/**
 * Copies files as a tar stream: out of the container on stdout, or into it from stdin. A copy into the container first
 * prints `Destination` as one line of JSON, since the names in the stream depend on it.
 */
export const Copy = z.object({
  direction: z.enum(['in', 'out']),
  path: Text.min(1).max(4096),
  /** If the source of a copy out is a symbolic link, what it leads to is copied. */
  followsLink: z.boolean().optional(),
});

export interface Destination {
  kind: 'folder' | 'file' | 'missing';
  /** Unless it is a folder, the stream is unpacked beside it, and has to have one top entry of this name. */
  name: string;
}

const target = {
  /** A service, or a task's id. */
  of: z.string().max(256),
  slot: z.string().max(256).optional(),
  node: z.string().max(256).optional(),
};

export const ExecRequest = z.strictObject({ type: z.literal('start'), ...target, ...ExecCommand.shape });

export const RunRequest = ExecRequest.extend({
  type: z.literal('run'),
  /** Left out: the service's own. */
  command: z.array(Text).min(1).optional(),
  entrypoint: z.array(Text).optional(),
  /** Runs it even as a second writer of the service's data. */
  force: z.boolean().optional(),
});

/** The client's first message. */
export const SessionRequest = z.discriminatedUnion('type', [
  ExecRequest,
  RunRequest,
  z.strictObject({ type: z.literal('copy'), ...target, ...Copy.shape }),
]);

/** Each is answered with `input-ack` once the engine has taken it. */
export const Input = z.object({ type: z.literal('input'), data: Bytes });
export const InputEnd = z.object({ type: z.literal('input-end') });
export const Resize = z.object({ type: z.literal('resize'), size: TerminalSize });
/** Each is answered with `ack` once it has been written out. */
export const Data = z.object({ type: z.literal('data'), source: z.enum(['stdout', 'stderr']), data: Bytes });
export const InputAck = z.object({ type: z.literal('input-ack') });

export const ToCommand = z.discriminatedUnion('type', [Input, InputEnd, Resize, z.object({ type: z.literal('ack') })]);

export type Copy = z.infer<typeof Copy>;
export type RunRequest = z.infer<typeof RunRequest>;
export type SessionRequest = z.infer<typeof SessionRequest>;
export type ExecCommand = z.infer<typeof ExecCommand>;
export type ExecRequest = z.infer<typeof ExecRequest>;
export type ToCommand = z.infer<typeof ToCommand>;
export type FromCommand =
  | z.infer<typeof Data>
  | z.infer<typeof InputAck>
  /** The last message. It has an exit code or an error. */
  | { type: 'end'; exitCode?: number | undefined; error?: string | undefined };
/** The client sends nothing after its request until it has `started`. `code` is as in the API's other errors. */
export type ToClient =
  | FromCommand
  /** What a one-off container waits for, such as its image. */
  | { type: 'waiting'; reason?: string | undefined }
  | { type: 'started'; task: string; warning?: string | undefined }
  | { type: 'refused'; code: string; message: string; risks?: string[] | undefined };

export function* chunksOf(bytes: Buffer): Generator<string> {
  for (let at = 0; at < bytes.length; at += MAX_CHUNK_BYTES) yield bytes.toString('base64', at, at + MAX_CHUNK_BYTES);
}
