// Calls to a CSI plugin. gRPC and protobuf are loaded at the first call, to save memory on nodes with no plugin.
import type { Root } from 'protobufjs';
import { formatDuration } from '../../../shared/util/quantity.ts';
import { hider } from '../../../shared/util/text.ts';
import type { CsiPluginConfig } from '../../config/schema.ts';
import { EngineError } from '../../docker/engine.ts';
import { CSI_PROTO, type Method, type Request, type Response } from './protocol.ts';

const MAX_MESSAGE_LENGTH = 500;

/**
 * After these status codes, the specification says that the plugin has done nothing and that the caller must fix
 * something before it tries again. The reconciler retries every other code with back-off.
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
  /** The name of the gRPC status code. */
  readonly code: string;

  constructor(code: string, message: string) {
    super(REFUSALS.includes(code) ? 'refused' : 'transient', message);
    this.code = code;
  }
}

/** A plugin, and the limits on calls to it. */
export interface Endpoint {
  name: string;
  config: CsiPluginConfig;
  timeoutMs: number;
  signal: AbortSignal;
  /** Values to keep out of error messages, besides the plugin's secrets. */
  hidden?: string[];
}

let definitions: Root | undefined;

/** Removes secrets from a plugin's error, which may quote the command line of a mount that failed. */
function conceal(text: string, { config, hidden = [] }: Endpoint): string {
  return hider([...Object.values(config.secrets ?? {}), ...hidden])(text)
    .replace(/[\s\p{Cc}]+/gu, ' ')
    .slice(0, MAX_MESSAGE_LENGTH);
}

/** Each call opens its own connection, so that gRPC's back-off doesn't delay a plugin that has just come back. */
export async function call(endpoint: Endpoint, method: Method, request: Request): Promise<Response> {
  const [grpc, { default: protobuf }] = await Promise.all([import('@grpc/grpc-js'), import('protobufjs')]);
  definitions ??= protobuf.parse(CSI_PROTO).root;
  const { name, config, timeoutMs, signal } = endpoint;
  signal.throwIfAborted();
  const service = /^(Controller|Node)/.exec(method)?.[0] ?? 'Identity';
  const rpc = definitions.lookupService(service).methods[method];
  if (!rpc) throw new Error(`CSI_PROTO has no method ${method}`);
  const [requestType, responseType] = [
    definitions.lookupType(rpc.requestType),
    definitions.lookupType(rpc.responseType),
  ];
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
      (value: Request) => Buffer.from(requestType.encode(requestType.fromObject(value)).finish()),
      (bytes): Response => responseType.toObject(responseType.decode(bytes), { longs: Number, enums: String }),
      request,
      { deadline: Date.now() + timeoutMs },
      (error, response = {}) => {
        signal.removeEventListener('abort', cancel);
        client.close();
        if (!error) return resolve(response);
        const code = grpc.status[error.code] ?? 'UNKNOWN';
        let cause = `${conceal(error.details, endpoint)} (${code})`;
        // A plugin may answer with this code itself, and then says more than gRPC's own "Deadline exceeded".
        if (code === 'DEADLINE_EXCEEDED' && /^Deadline exceeded/.test(error.details))
          cause = `no answer within ${formatDuration(timeoutMs)}`;
        if (error.details.startsWith('No connection established')) cause = `can't connect to ${socket}`;
        const about = request.volumeId === undefined ? '' : ` of ${request.volumeId}`;
        reject(new CsiError(code, `the CSI plugin ${name} failed ${method}${about}: ${cause}`));
      },
    );
    signal.addEventListener('abort', cancel);
  });
}
