import type { Root } from 'protobufjs';
import { hider } from '../../../shared/util/hide.ts';
import { formatDuration } from '../../../shared/util/quantity.ts';
import type { CsiPluginConfig } from '../../config/schema.ts';
import { EngineError } from '../../docker/engine.ts';
import { type Answer, MESSAGES, METHODS, type Method } from './messages.ts';

const MAX_MESSAGE_LENGTH = 500;

/**
 * The specification has the caller mend something before it tries these again, and the plugin has done nothing. Every
 * other code is tried again, with the runtime's back-off.
 */
const REFUSALS = [
  'INVALID_ARGUMENT',
  'NOT_FOUND',
  'ALREADY_EXISTS',
  'PERMISSION_DENIED',
  'UNIMPLEMENTED',
  'UNAUTHENTICATED',
];

export class CsiError extends EngineError {
  /** gRPC's name for it. */
  readonly code: string;

  constructor(code: string, message: string) {
    super(REFUSALS.includes(code) ? 'refused' : 'transient', message);
    this.code = code;
  }
}

export interface Request {
  volumeId?: string;
  [field: string]: unknown;
}

export interface Endpoint {
  name: string;
  config: CsiPluginConfig;
  timeoutMs: number;
  signal: AbortSignal;
  /** What to keep out of its errors, besides its secrets. */
  hidden?: string[];
}

let messages: Root | undefined;

/** Plugins quote the command line of a mount that failed. */
function conceal(text: string, { config, hidden = [] }: Endpoint): string {
  return hider([...Object.values(config.secrets ?? {}), ...hidden])(text)
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .slice(0, MAX_MESSAGE_LENGTH);
}

/** Each call has its own connection, so a plugin that has just come back isn't kept waiting by gRPC's back-off. */
export async function call(endpoint: Endpoint, method: Method, request: Request = {}): Promise<Answer> {
  const [grpc, { default: protobuf }] = await Promise.all([import('@grpc/grpc-js'), import('protobufjs')]);
  messages ??= protobuf.parse(MESSAGES).root;
  const { name, config, timeoutMs, signal } = endpoint;
  signal.throwIfAborted();
  const [service, requestName, answerName] = METHODS[method];
  const [requestType, answerType] = [messages.lookupType(requestName), messages.lookupType(answerName)];
  const socket = (service === 'Controller' && config.controller_socket) || config.socket;
  const client = new grpc.Client(`unix:${socket}`, grpc.credentials.createInsecure(), {
    'grpc.enable_http_proxy': 0,
    'grpc.enable_retries': 0,
    'grpc.enable_channelz': 0,
    'grpc.use_local_subchannel_pool': 1,
  });
  return new Promise((resolve, reject) => {
    const cancel = (): void => pending.cancel();
    const pending = client.makeUnaryRequest(
      `/csi.v1.${service}/${method}`,
      (value: Request) => Buffer.from(requestType.encode(value).finish()),
      (bytes): Answer => answerType.toObject(answerType.decode(bytes), { longs: Number }),
      request,
      { deadline: Date.now() + timeoutMs },
      (error, answer = {}) => {
        signal.removeEventListener('abort', cancel);
        client.close();
        if (!error) return resolve(answer);
        const code = grpc.status[error.code] ?? 'UNKNOWN';
        let cause = `${conceal(error.details, endpoint)} (${code})`;
        if (code === 'DEADLINE_EXCEEDED') cause = `no answer within ${formatDuration(timeoutMs)}`;
        if (error.details.startsWith('No connection established')) cause = `can't connect to ${socket}`;
        const about = request.volumeId === undefined ? '' : ` of ${request.volumeId}`;
        reject(new CsiError(code, `the CSI plugin ${name} failed ${method}${about}: ${cause}`));
      },
    );
    signal.addEventListener('abort', cancel);
  });
}
