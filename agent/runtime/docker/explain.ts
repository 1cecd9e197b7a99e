import type { Assignment } from '../../../shared/model/task.ts';
import { EngineError, type FailureKind } from '../engine.ts';
import { redact } from '../redact.ts';
import { ApiError } from './api.ts';

type Rule = [pattern: RegExp, kind: FailureKind, words: (found: string) => string];

const ENGINE_TROUBLE = /is shutting down|transport is closing|containerd\.sock|client connection is closing/i;

/** The engine tells causes apart only in prose. The first rule that matches counts. */
const CONTAINER_RULES: Rule[] = [
  [/^no such image/i, 'image-gone', () => 'its image was removed'],
  [/^no such container|marked for removal|removal of container/i, 'transient', () => 'its container is being removed'],
  [/container name "\/?(.+?)" is already in use/i, 'transient', (name) => `another container is named ${name}`],
  [/network \S+ not found|no such network/i, 'network-gone', () => 'one of its networks was removed'],
  [
    /exec: \\?"(.*?)\\?": (?:executable file not found|stat .*no such file)/,
    'refused',
    (file) => `executable "${file}" not found in the image`,
  ],
  [/exec: \\?"(.*?)\\?": (?:permission denied|is a directory)/, 'refused', (file) => `"${file}" is not executable`],
  [/no command specified/i, 'refused', () => 'the image has no default command; give the service a "command"'],
  [
    /:(\d+) failed: port is already allocated/,
    'refused',
    (port) => `host port ${port} is already in use by another container`,
  ],
  [
    /(?:listen \w+|port(?: for)?) \S*?:(\d+)(?:[:/]\S*)? (?:bind: )?address already in use/,
    'refused',
    (port) => `host port ${port} is already in use on the node`,
  ],
  [
    /listen \w+ (\S+):\d+: bind: cannot assign/,
    'refused',
    (address) => `can't publish a port on ${address}: the node has no such address`,
  ],
  [/bind source path does not exist: (.+)/, 'refused', missingBindPath],
];

export function missingBindPath(path: string): string {
  return `bind path ${path} does not exist on the node`;
}

/** Puts a failure to create or start a container in plain words. */
export function explainContainerError(error: unknown, task: Assignment, verb: 'create' | 'start'): unknown {
  if (!(error instanceof ApiError)) return error;
  for (const [pattern, kind, words] of CONTAINER_RULES) {
    const match = pattern.exec(error.message);
    if (match) return new EngineError(kind, redact(words(match[1] ?? ''), {}));
  }
  const kind = ENGINE_TROUBLE.test(error.message) ? 'transient' : 'refused';
  return new EngineError(kind, `can't ${verb} the container: ${redact(error.message, task.container)}`);
}

const PULL_RULES: [pattern: RegExp, words: string][] = [
  [/no matching manifest|no match for platform/i, "is not built for this node's platform"],
  [/access denied|unauthorized|no basic auth|denied:/i, 'was not found, or its registry wants a login'],
  [/manifest unknown|not found|name unknown/i, 'was not found'],
  [/invalid reference format/i, 'is not a valid image name'],
];

export function explainPullError(image: string, message: string): EngineError {
  const words = PULL_RULES.find(([pattern]) => pattern.test(message))?.[1] ?? "can't be pulled";
  const kind = ENGINE_TROUBLE.test(message) ? 'transient' : 'refused';
  return new EngineError(kind, `image ${image} ${words} (${redact(message, {})})`);
}
