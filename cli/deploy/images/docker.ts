import { type ChildProcessWithoutNullStreams, execFile, spawn } from 'node:child_process';
import { existsSync } from 'node:fs';
import { z } from 'zod';
import { ImageId } from '../../../shared/model/image.ts';
import { fullName } from '../../../shared/model/image-reference.ts';
import { formatPlatform, normalPlatform } from '../../../shared/model/platform.ts';
import type { DockerConfig } from './docker-config.ts';

const DEFAULT_HOST = 'unix:///var/run/docker.sock';
/** An engine over SSH can be slow to answer, and one that is gone must not hold up a deploy that may not need it. */
const ANSWER_TIMEOUT_MS = 10_000;
const MAX_OUTPUT_BYTES = 64 * 1024 ** 2;

export type Environment = Record<string, string | undefined>;

export interface Ran {
  ok: boolean;
  stdout: string;
  /** What it printed as its error, or why it could not be run. */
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
  /** The repositories that it was pulled from or pushed to. Left out: the engine doesn't say. */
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

/** Docker's containerd store lists an image's own id as its digest, wherever it came from. From API 1.53 it has `Identity`. */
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
): Promise<Ran> {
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

/** The engine that the `docker` command talks to, which alone knows all of contexts, TLS and SSH. */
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

  /** Its address, such as `unix:///var/run/docker.sock`. */
  async host(): Promise<string> {
    if (this.context === 'default') return this.env.DOCKER_HOST || DEFAULT_HOST;
    return (await this.run(['context', 'inspect', '--format', '{{.Endpoints.docker.Host}}'])).stdout.trim();
  }

  /** Where that can be told without starting a program. */
  private get missingSocket(): string | undefined {
    const host = this.context === 'default' ? this.env.DOCKER_HOST || DEFAULT_HOST : '';
    const socket = /^unix:\/\/(.*)/.exec(host)?.[1];
    return socket && process.platform !== 'win32' && !existsSync(socket) ? socket : undefined;
  }

  run(args: string[], env: Environment = {}): Promise<Ran> {
    const socket = this.missingSocket;
    if (socket) return Promise.resolve({ ok: false, stdout: '', cause: `there is no socket ${socket}` });
    return runProgram('docker', args, { ...this.env, ...env }, { timeoutMs: ANSWER_TIMEOUT_MS });
  }

  start(args: string[], env: Environment = {}, cwd?: string): ChildProcessWithoutNullStreams {
    return spawn('docker', args, { env: { ...this.env, ...env }, cwd });
  }

  /** Why it can't be reached, if it can't. */
  async trouble(): Promise<string | undefined> {
    const { ok, cause } = await this.run(['version', '--format', '{{.Server.Version}}']);
    return ok ? undefined : cause;
  }

  /** For an image of the containerd store, whose id is its digest. Nothing is downloaded, since the engine has it all. */
  async isInRegistry(name: string, { id, platform }: LocalImage): Promise<boolean> {
    return (await this.run(['pull', '--quiet', `--platform=${platform}`, '--', `${name}@${id}`])).ok;
  }

  /** Those of these images that it has, by name, in one call. None if it can't be reached. */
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
