// The Docker engine of the machine that deploys, reached through the `docker` command.
import { type ChildProcessWithoutNullStreams, execFile, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { z } from 'zod';
import { ImageId } from '../../../shared/model/image.ts';
import { fullName } from '../../../shared/model/image-reference.ts';
import { formatPlatform, normalPlatform } from '../../../shared/model/platform.ts';
import type { DockerConfig } from './docker-config.ts';

const DEFAULT_HOST = 'unix:///var/run/docker.sock';
/**
 * Long enough for an engine over SSH, and short enough that a dead engine doesn't stall a deploy that may not need it.
 */
const ANSWER_TIMEOUT_MS = 10_000;
const MAX_OUTPUT_BYTES = 64 * 1024 ** 2;

export type Environment = Record<string, string | undefined>;

export interface ProgramResult {
  ok: boolean;
  stdout: string;
  /** The last line of the program's stderr, or why it could not be run. */
  cause: string;
}

interface RunOptions {
  timeoutMs: number;
  input?: string;
  uid?: number | undefined;
  gid?: number | undefined;
}

export interface LocalImage {
  id: string;
  platform: string;
  sizeBytes: number;
  /** The repositories that the image was pulled from or pushed to. Unset if the engine doesn't say. */
  origins?: string[] | undefined;
}

const Inspected = z.object({
  Id: ImageId,
  Os: z.string(),
  Architecture: z.string(),
  Variant: z.string().optional(),
  Size: z.number(),
  RepoDigests: z.array(z.string()).nullish(),
  RepoTags: z.array(z.string()).nullish(),
  Identity: z.object({ Pull: z.array(z.object({ Repository: z.string().default('') })).nullish() }).nullish(),
});

/**
 * Docker's containerd store lists an image's own id in `RepoDigests` wherever the image came from. There, only
 * `Identity` (from API 1.53) tells the origin.
 */
function originsOf({ Id, RepoDigests, Identity }: z.infer<typeof Inspected>): string[] | undefined {
  const digests = RepoDigests ?? [];
  if (!digests.some((name) => name.endsWith(`@${Id}`))) return digests;
  return Identity ? (Identity.Pull ?? []).map(({ Repository }) => Repository) : undefined;
}

export function runProgram(
  program: string,
  args: string[],
  env: Environment,
  { timeoutMs, input = '', uid, gid }: RunOptions,
): Promise<ProgramResult> {
  return new Promise((resolve) => {
    const options = { env, uid, gid, timeout: timeoutMs, maxBuffer: MAX_OUTPUT_BYTES, killSignal: 'SIGKILL' } as const;
    const child = execFile(program, args, options, (error, stdout, stderr) => {
      const trouble =
        error?.code === 'ENOENT' ? `there is no ${program} on the PATH` : error?.killed && `${program} did not answer`;
      resolve({ ok: !error, stdout, cause: trouble || (stderr.trim().split('\n').at(-1) ?? '') });
    });
    child.stdin?.on('error', () => undefined).end(input);
  });
}

/**
 * The local engine. Berth runs `docker` instead of calling the API, because only `docker` knows contexts, TLS and SSH.
 */
export class LocalEngine {
  readonly env: Environment;
  private readonly config: DockerConfig;

  constructor(env: Environment, config: DockerConfig) {
    this.env = env;
    this.config = config;
  }

  private get context(): string {
    const { DOCKER_HOST, DOCKER_CONTEXT } = this.env;
    return DOCKER_CONTEXT || (DOCKER_HOST ? 'default' : this.config.currentContext) || 'default';
  }

  /** The engine's address, such as `unix:///var/run/docker.sock`. */
  async host(): Promise<string> {
    if (this.context === 'default') return this.env.DOCKER_HOST || DEFAULT_HOST;
    return (await this.run(['context', 'inspect', '--format', '{{.Endpoints.docker.Host}}'])).stdout.trim();
  }

  /** The engine's socket, if it is plainly missing. That saves starting `docker` on a machine with no engine. */
  private get missingSocket(): string | undefined {
    const host = this.context === 'default' ? this.env.DOCKER_HOST || DEFAULT_HOST : '';
    const socket = /^unix:\/\/(.*)/.exec(host)?.[1];
    return socket && process.platform !== 'win32' && !existsSync(socket) ? socket : undefined;
  }

  run(args: string[], env: Environment = {}): Promise<ProgramResult> {
    const socket = this.missingSocket;
    if (socket) return Promise.resolve({ ok: false, stdout: '', cause: `there is no socket ${socket}` });
    return runProgram('docker', args, { ...this.env, ...env }, { timeoutMs: ANSWER_TIMEOUT_MS });
  }

  start(args: string[], env: Environment = {}, cwd?: string): ChildProcessWithoutNullStreams {
    return spawn('docker', args, { env: { ...this.env, ...env }, cwd });
  }

  /** Why the engine can't be reached, or undefined if it can. */
  async whyUnreachable(): Promise<string | undefined> {
    const { ok, cause } = await this.run(['version', '--format', '{{.Server.Version}}']);
    return ok ? undefined : cause;
  }

  /**
   * Whether the registry has this image of the containerd store, whose id is its digest. The pull downloads nothing,
   * because the engine has every layer.
   */
  async isInRegistry(name: string, { id, platform }: LocalImage): Promise<boolean> {
    return (await this.run(['pull', '--quiet', `--platform=${platform}`, '--', `${name}@${id}`])).ok;
  }

  /** Looks up the named images in one call. The result is empty if the engine can't be reached. */
  async find(names: string[]): Promise<Map<string, LocalImage>> {
    if (names.length === 0) return new Map();
    const { stdout } = await this.run(['image', 'inspect', '--format', '{{json .}}', '--', ...names]);
    const byTag = new Map<string, LocalImage>();
    for (const line of stdout.split('\n').filter((each) => each.startsWith('{'))) {
      const inspected = Inspected.parse(JSON.parse(line));
      const { Id, Os, Architecture, Variant, Size, RepoTags } = inspected;
      const platform = formatPlatform(normalPlatform({ os: Os, arch: Architecture, variant: Variant }));
      const image = { id: Id, platform, sizeBytes: Size, origins: originsOf(inspected) };
      for (const tag of RepoTags ?? []) byTag.set(fullName(tag), image);
    }
    return new Map(
      names.flatMap((name) => {
        const image = byTag.get(fullName(name));
        return image ? [[name, image]] : [];
      }),
    );
  }
}
