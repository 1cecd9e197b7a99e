import { z } from 'zod';

// The messages of `berth exec`. The CLI opens a WebSocket to the manager, which relays them over the agent's
// connection. Data is acknowledged from end to end, so that no side has to pause its socket and thereby miss that it
// has closed.

export const EXEC_PATH = '/v1/exec';
export const MAX_EXEC_MESSAGE_BYTES = 1024 * 1024;
/** The bytes that one `input` or `data` message may hold. */
const MAX_CHUNK_BYTES = 64 * 1024;

const Text = z.string().refine((text) => !text.includes('\0'), 'it holds a NUL byte');
const Cells = z.int().min(1).max(65_535);
const Bytes = z.base64().max(4 * Math.ceil(MAX_CHUNK_BYTES / 3));

export const TerminalSize = z.object({ rows: Cells, columns: Cells });

export const ExecCommand = z.object({
  command: z.array(Text).min(1),
  stdin: z.boolean().optional(),
  tty: z.boolean().optional(),
  size: TerminalSize.optional(),
  user: Text.optional(),
  workingDir: Text.optional(),
  /** `KEY=VALUE` */
  environment: z.array(Text).optional(),
});

/** The client's first message. */
export const ExecRequest = z.strictObject({
  type: z.literal('start'),
  /** A service, or a task's id. */
  of: z.string().max(256),
  slot: z.string().max(256).optional(),
  node: z.string().max(256).optional(),
  ...ExecCommand.shape,
});

/** Each is answered with `input-ack` once the engine has taken it. */
export const Input = z.object({ type: z.literal('input'), data: Bytes });
export const InputEnd = z.object({ type: z.literal('input-end') });
export const Resize = z.object({ type: z.literal('resize'), size: TerminalSize });
/** Each is answered with `ack` once it has been written out. */
export const Data = z.object({ type: z.literal('data'), source: z.enum(['stdout', 'stderr']), data: Bytes });
export const InputAck = z.object({ type: z.literal('input-ack') });

export const ToCommand = z.discriminatedUnion('type', [Input, InputEnd, Resize, z.object({ type: z.literal('ack') })]);

export type TerminalSize = z.infer<typeof TerminalSize>;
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
  FromCommand | { type: 'started'; task: string } | { type: 'refused'; code: string; message: string };

export function* chunksOf(bytes: Buffer): Generator<string> {
  for (let at = 0; at < bytes.length; at += MAX_CHUNK_BYTES) yield bytes.toString('base64', at, at + MAX_CHUNK_BYTES);
}
