// The engine's errors, and their translation into reasons that a user can act on.
import { cleanReason, hidePasswords } from '../../shared/model/reasons.ts';
import type { Assignment } from '../../shared/model/task.ts';

import { EngineError, type FailureKind } from './engine.ts';
import { oneLine, redact } from './redact.ts';

/** An error that the engine answered with. Its message may quote environment values, so redact it before it is shown. */
export class ApiError extends Error {
  readonly status: number;

  constructor(status: number, message: string) {
    super(message);
    this.status = status;
  }
}

export function hasStatus(error: unknown, ...statuses: number[]): boolean {
  return error instanceof ApiError && statuses.includes(error.status);
}

/** For `catch`: turns the engine's 404 into undefined, and throws anything else again. */
export function unlessNotFound(error: unknown): undefined {
  if (hasStatus(error, 404)) return undefined;
  throw error;
}

type Rule = [pattern: RegExp, kind: FailureKind, explanation: (found: string) => string];

/** The engine or containerd is going away, which is no fault of the task's. */
const ENGINE_TROUBLE = /is shutting down|transport is closing|containerd\.sock|client connection is closing/i;

/** What iptables says after something has flushed Docker's chains. */
const FLUSHED =
  /No chain\/target\/match by that name|Chain '?DOCKER[\w-]*'? does not exist|Couldn't load target .DOCKER/i;
const FLUSHED_MESSAGE = "Docker's own firewall rules are gone, as after a flush; restart Docker on the node";

/** The engine tells causes apart only by its message. The first rule that matches counts. */
const CONTAINER_RULES: Rule[] = [
  // These two come first, because they quote the task's command, which could match any other rule.
  [
    /exec: \\?"(.*?)\\?": (?:executable file not found|stat .*no such file)/,
    'refused',
    (file) => `executable "${file}" not found in the image`,
  ],
  [/exec: \\?"(.*?)\\?": (?:permission denied|is a directory)/, 'refused', (file) => `"${file}" is not executable`],
  [/^no such image/i, 'image-gone', () => 'its image was removed'],
  [/^no such container|marked for removal|removal of container/i, 'transient', () => 'its container is being removed'],
  [
    /cannot join \w+ (?:namespace )?of (?:a non running )?container|is restarting, wait until|\/proc\/\d+\/ns\/\w+\W+ no such file|Container \w+ is not running/i,
    'transient',
    () => 'a container that it shares with has stopped',
  ],
  [FLUSHED, 'refused', () => FLUSHED_MESSAGE],
  [/non-shareable IPC/, 'refused', () => 'the container whose IPC it shares needs "ipc: shareable"'],
  [/unable to find (user \S+?|group \S+?):? /i, 'refused', (who) => `the image has no ${who}`],
  [/container name "\/?(.+?)" is already in use/i, 'transient', (name) => `another container is named ${name}`],
  [/network \S+ not found|no such network/i, 'network-gone', () => 'one of its networks was removed'],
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
    /(?:listen \w+|port(?: for)?) (\[\S+?\]|[\d.]+):\d+(?:[:/]\S*)? (?:bind: )?cannot assign/,
    'refused',
    (address) => `can't publish a port on ${address}: the node has no such address`,
  ],
  [/bind source path does not exist: (.+)/, 'refused', missingBindPath],
  [/custom device "(.+?)": no such file/, 'refused', (path) => `device ${path} does not exist on the node`],
  [
    /custom device "(.+?)": not a device node/,
    'refused',
    (path) => `${path} is not a device, nor a folder that holds one`,
  ],
  [
    /could not select device driver "cdi"/,
    'refused',
    () => "the node's engine takes no CDI names: that needs Docker 28.2, or 25 with the feature turned on",
  ],
  [/unresolvable CDI devices ([^:]+)/, 'refused', (names) => `no CDI spec on the node lists ${names}`],
  [
    /could not select device driver "nvidia"/,
    'refused',
    () =>
      "the node's engine can't hand over NVIDIA GPUs; install the NVIDIA Container Toolkit there and restart Docker",
  ],
  [
    /invoking the NVIDIA Container Runtime Hook directly/,
    'refused',
    () => 'this node hands over GPUs only through NVIDIA\'s runtime; give the service "runtime: nvidia"',
  ],
  [/device error: (\S+): unknown device/, 'refused', (id) => `the node's NVIDIA driver has no GPU ${id}`],
  [
    /nvml error: (driver\/library version mismatch|driver not loaded)/,
    'refused',
    (cause) => `the node's NVIDIA driver does not work (${cause}); it may need a reboot`,
  ],
  [
    /(?:unknown or invalid runtime name:|unknown runtime specified) (\S+)/i,
    'refused',
    (name) => `the node's engine has no runtime ${name}`,
  ],
  [
    /(?:no log driver named '|logging plugin )([^\s']+?)(?:' is registered|: plugin \S+ not found)/,
    'refused',
    (name) => `the node's engine has no logging driver ${name}`,
  ],
  [/unknown log opt '(.+?)'/, 'refused', (name) => `its logging driver has no option ${name}`],
  [
    /(?:does not match the specified platform:? (?:wanted )?|does not provide the specified platform )\(?([\w/]+)/,
    'refused',
    (platform) => `the image is not built for ${platform}`,
  ],
];

export function missingBindPath(path: string): string {
  return `bind path ${path} does not exist on the node`;
}

/** Puts a failure to create or start a container in plain words. */
export function explainContainerError(error: unknown, task: Assignment, verb: 'create' | 'start'): unknown {
  if (!(error instanceof ApiError)) return error;
  for (const [pattern, kind, explanation] of CONTAINER_RULES) {
    const match = pattern.exec(error.message);
    if (match)
      return new EngineError(kind, oneLine(cleanReason(explanation(match[1] ?? ''), task.container, task.service)));
  }
  const kind = ENGINE_TROUBLE.test(error.message) ? 'transient' : 'refused';
  return new EngineError(kind, `can't ${verb} the container: ${redact(error.message, task.container)}`);
}

const OTHER_PLATFORM = /no matching manifest|no match for platform|does not match the specified platform/i;

const PULL_RULES: [pattern: RegExp, explanation: string][] = [
  [/access denied|unauthorized|no basic auth|denied:/i, 'was not found, or its registry wants a login'],
  [/manifest unknown|not found|name unknown/i, 'was not found'],
  [/invalid reference format/i, 'is not a valid image name'],
];

export function explainNetworkError(message: string, driver: string): string {
  if (FLUSHED.test(message)) return FLUSHED_MESSAGE;
  return /plugin \S+ not found/.test(message)
    ? `the node's engine has no network driver ${driver}`
    : hidePasswords(message);
}

export function explainPullError(image: string, message: string, platform = "this node's platform"): EngineError {
  const explanation = OTHER_PLATFORM.test(message)
    ? `is not built for ${platform}`
    : (PULL_RULES.find(([pattern]) => pattern.test(message))?.[1] ?? "can't be pulled");
  const kind = ENGINE_TROUBLE.test(message) ? 'transient' : 'refused';
  return new EngineError(kind, `image ${image} ${explanation} (${redact(message, {})})`);
}
