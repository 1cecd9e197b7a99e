// Builds a stack's images on this machine: what to build, in which order, and running `docker build`.
import { once } from 'node:events';
import { existsSync, readFileSync, statSync } from 'node:fs';
import { isAbsolute, resolve } from 'node:path';
import { createInterface } from 'node:readline';
import { withTag } from '../../../shared/model/image-reference.ts';
import type { Platform } from '../../../shared/model/node.ts';
import { parsePlatform, runsOn } from '../../../shared/model/platform.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { hider, MIN_SECRET_LENGTH } from '../../../shared/util/text.ts';
import type { BuildOption, BuildSpec } from '../../compose/build-spec.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import { isTerminal, type Output } from '../../output/output.ts';
import { plainLogText } from '../../output/text.ts';
import type { Environment, LocalEngine, LocalImage } from './docker.ts';

const TAIL_LINES = 30;
const MAX_LINE_LENGTH = 2000;
/**
 * Build arguments are passed in the environment, where `ps` doesn't show them. Those with these names are passed on the
 * command line instead, because as variables they would affect `docker` itself.
 */
const STEERS_DOCKER = /^(DOCKER|BUILDX|BUILDKIT|BERTH|LD|DYLD|SSH|SSL|XDG|GIT)_|^GO|^(PATH|HOME|TMPDIR)$|_PROXY$/i;

/** One image to build. */
export interface BuildOrder {
  service: string;
  image: string;
  build: BuildSpec;
  /** The platforms to build for. `undefined` stands for the local engine's platform. */
  platforms: (string | undefined)[];
  /** For each of `build.serviceContexts`, the image of the service that it names. */
  contexts: Record<string, string>;
}

/** Describes the first input of the build that this machine lacks, if there is one. */
export function missingSource({ context, dockerfile, secrets }: BuildSpec): string | undefined {
  const local = isAbsolute(context) ? [context, dockerfile && resolve(context, dockerfile)] : [];
  const path = [...local, ...secrets.map(({ file }) => file)].find((each) => each && !existsSync(each));
  if (path) return `${path} does not exist`;
  const folder = secrets.find(({ file }) => file && statSync(file).isDirectory());
  if (folder) return `the secret ${folder.file} is a folder`;
  const unset = secrets.find(({ variable, value }) => variable && value === undefined);
  return unset && `the variable ${unset.variable} is not set`;
}

/** Hides build arguments and secrets in the builder's output, which shows commands with their values filled in. */
function redactorFor({ args, secrets }: BuildSpec): (line: string) => string {
  const values = [
    ...Object.values(args),
    ...secrets.map(({ file, value = '' }) => (file ? readFileSync(file, 'utf8') : value)),
  ];
  // The output is redacted line by line, so a value with several lines is split at every kind of line ending.
  const lines = values.flatMap((value) => value.split(/[\n\r\u2028\u2029]/).map((line) => line.trim()));
  return hider(lines.filter((line) => line.length >= MIN_SECRET_LENGTH));
}

const csv = (field: string): string => (/[",]/.test(field) ? `"${field.replaceAll('"', '""')}"` : field);

/** The build's flags for `docker build`. It also adds to `env` the variables that those flags refer to. */
function optionsOf({ build, contexts }: BuildOrder, env: Environment): BuildOption[] {
  const args = Object.entries(build.args).map(([name, value]) => {
    if (!STEERS_DOCKER.test(name)) env[name] = value;
    return { key: 'args', flag: '--build-arg', value: STEERS_DOCKER.test(name) ? `${name}=${value}` : name };
  });
  const secrets = build.secrets.map(({ id, file, value }, index) => {
    const variable = `BERTH_BUILD_SECRET_${index}`;
    if (!file) env[variable] = value;
    return {
      key: 'secrets',
      flag: '--secret',
      value: `${csv(`id=${id}`)},${csv(file ? `src=${file}` : `env=${variable}`)}`,
    };
  });
  const services = Object.entries(contexts).map(([name, image]) => ({
    key: 'additional_contexts',
    flag: '--build-context',
    value: `${name}=docker-image://${image}`,
  }));
  return [...args, ...secrets, ...services, ...build.options];
}

/** Runs `docker build`, with BuildKit if that is installed, unless DOCKER_BUILDKIT says otherwise. */
export class Builder {
  private readonly engine: LocalEngine;
  private readonly output: Output;
  private readonly directory: string;
  private readonly warn: (warning: string) => void;
  private found: { env: Environment; flags: Set<string> } | undefined;

  constructor(engine: LocalEngine, output: Output, directory: string, warn: (warning: string) => void) {
    this.engine = engine;
    this.output = output;
    this.directory = directory;
    this.warn = warn;
  }

  async build(order: BuildOrder): Promise<LocalImage[]> {
    const { service, image, build, platforms } = order;
    const { env: builderEnv, flags } = await this.abilities();
    // Attestations contain the time, so with them no two builds would give the same image.
    const env: Environment = { ...builderEnv, BUILDX_NO_DEFAULT_ATTESTATIONS: '1' };
    const options = optionsOf(order, env);
    for (const { key, flag } of options.filter(({ flag }) => !flags.has(flag))) {
      const cause = `this machine's "docker build" has no ${flag}`;
      this.warn(`${build.place}: service ${service}: build.${key} is not applied: ${cause}`);
    }
    const { context, dockerfile, dockerfileInline } = build;
    const file = dockerfile && (isAbsolute(context) ? resolve(context, dockerfile) : dockerfile);
    const args = [
      ...options
        .filter(({ flag }) => flags.has(flag))
        .map(({ flag, value }) => (value === undefined ? flag : `${flag}=${value}`)),
      ...['--load', '--force-rm'].filter((flag) => flags.has(flag)),
      ...(flags.has('--progress') ? ['--progress=plain'] : []),
      ...(dockerfileInline === undefined ? (file ? [`--file=${file}`] : []) : ['--file=-']),
    ];
    const images: LocalImage[] = [];
    for (const platform of platforms) {
      const tag = images.length === 0 ? image : `${withTag(image)}-${platform?.replaceAll('/', '-')}`;
      this.output.print([`Building ${service}${platform ? ` for ${platform}` : ''}`]);
      await this.run(
        order,
        ['build', `--tag=${tag}`, ...(platform ? [`--platform=${platform}`] : []), ...args, '--', context],
        env,
      );
      const built = (await this.engine.find([tag])).get(tag);
      if (!built) throw new Error(`service ${service} was built, but the local engine has no image ${tag}`);
      images.push(built);
    }
    return images;
  }

  /** Finds which builder this machine's `docker build` uses, and which flags that takes. */
  private async abilities(): Promise<{ env: Environment; flags: Set<string> }> {
    if (this.found) return this.found;
    const chosen = this.engine.env.DOCKER_BUILDKIT;
    let cause = '';
    for (const DOCKER_BUILDKIT of chosen ? [chosen] : ['1', '']) {
      const help = await this.engine.run(['build', '--help'], { DOCKER_BUILDKIT });
      const flags = new Set(help.stdout.match(/--[a-z-]+/g));
      if (flags.has('--tag')) this.found = { env: { DOCKER_BUILDKIT }, flags };
      if (this.found) return this.found;
      cause = help.cause;
    }
    throw new InputError(`"docker build" does not work on this machine: ${cause}`);
  }

  private async run({ service, build }: BuildOrder, args: string[], env: Environment): Promise<void> {
    const { output } = this;
    const hide = redactorFor(build);
    const tail: string[] = [];
    const isLive = isTerminal(output.stderr);
    const child = this.engine.start(args, env, this.directory);
    child.stdin.on('error', () => undefined).end(build.dockerfileInline);
    for (const input of [child.stdout, child.stderr]) {
      createInterface({ input }).on('line', (text) => {
        const line = `  ${plainLogText(hide(text)).slice(0, MAX_LINE_LENGTH)}`;
        if (line.trim() === '') return;
        if (isLive) output.printStderr(line);
        else if (tail.push(line) > TAIL_LINES) tail.shift();
      });
    }
    const [code] = await once(child, 'close');
    if (code === 0) return;
    if (tail.length > 0) output.printStderr(tail.join('\n'));
    throw new Error(`${build.place}: service ${service}: its build failed, and nothing was deployed`);
  }
}

export function buildOf({ builds }: LocalStack, service: string): BuildSpec | undefined {
  return Object.hasOwn(builds, service) ? builds[service] : undefined;
}

/** Keeps the `build.platforms` that some node can run, because the others may need an emulator that isn't installed. */
function platformsFor({ task }: ServiceSpec, { platforms }: BuildSpec, nodes: Platform[]): (string | undefined)[] {
  if (task.container.platform || platforms.length === 0) return [task.container.platform];
  const useful = platforms.filter((platform) => nodes.some((node) => runsOn(parsePlatform(platform), node)));
  return useful.length > 0 ? useful : platforms;
}

/** Orders the builds. A service comes after its dependencies and contexts, because its FROM may name their images. */
export function buildOrders(local: LocalStack, nodes: Platform[]): BuildOrder[] {
  const services = new Map(local.stack.services.map((service) => [service.name, service]));
  const orders: BuildOrder[] = [];
  const seen = new Set<string>();
  const visit = (name: string): void => {
    const [service, build] = [services.get(name), buildOf(local, name)];
    if (!service || seen.has(name)) return;
    seen.add(name);
    for (const other of Object.values(build?.serviceContexts ?? {})) visit(other);
    for (const other of service.dependsOn ?? []) visit(other.service);
    if (!build) return;
    const contexts = Object.entries(build.serviceContexts).map(([context, other]) => {
      const image = services.get(other)?.task.container.image;
      const isReady = !buildOf(local, other) || orders.some((order) => order.service === other);
      if (image && isReady) return [context, image];
      const why = image ? 'needs this one first' : 'is in no active profile';
      throw new InputError(`${build.place}: service ${name}: its build takes the image of ${other}, which ${why}`);
    });
    const { image } = service.task.container;
    const platforms = platformsFor(service, build, nodes);
    orders.push({ service: name, image, build, platforms, contexts: Object.fromEntries(contexts) });
  };
  for (const name of services.keys()) visit(name);
  return orders;
}
