// Translates `image`, `build` and `pull_policy`.
import { type ImageSource, MAX_SHIPPED_PLATFORMS } from '../../../shared/model/image.ts';
import { referenceOf } from '../../../shared/model/image-reference.ts';
import { InputError } from '../../../shared/util/errors.ts';
import { parseDurationMs } from '../../../shared/util/quantity.ts';
import type { BuildOption, BuildSecret } from '../build-spec.ts';
import { formatPlace, showKey } from '../tree.ts';
import type { Draft, Row } from './draft.ts';
import type { Field } from './field.ts';
import { platformOf } from './placement.ts';

const SERVICE_CONTEXT = 'service:';

/** Gives the values for a `docker build` flag, which is repeated for each. `true` is the flag with no value. */
type Values = (field: Field) => (string | true)[];

const one: Values = ({ text }) => (text ? [text] : []);
const each: Values = ({ texts }) => texts;
const when: Values = ({ on }) => (on ? [on] : []);
const pairs: Values = ({ entries }) => entries.map(([name, { text }]) => `${name}=${text}`);

const ulimits: Values = ({ entries }) =>
  entries.map(([name, limit]) =>
    limit.node.isMap ? `${name}=${limit.get('soft')?.text}:${limit.get('hard')?.text}` : `${name}=${limit.text}`,
  );

const otherContexts: Values = ({ entries }) =>
  entries.filter(([, { text }]) => !text.startsWith(SERVICE_CONTEXT)).map(([name, { text }]) => `${name}=${text}`);

/** `provenance` and `sbom` have no row: they describe an image in a registry, and would make every build a new image. */
const FLAGS: [key: string, flag: string, values: Values][] = [
  ['additional_contexts', '--build-context', otherContexts],
  ['cache_from', '--cache-from', each],
  ['cache_to', '--cache-to', each],
  ['entitlements', '--allow', each],
  ['extra_hosts', '--add-host', ({ texts }) => texts.map((entry) => entry.replace('=', ':'))],
  ['isolation', '--isolation', one],
  ['labels', '--label', pairs],
  ['network', '--network', one],
  ['no_cache', '--no-cache', when],
  ['no_cache_filter', '--no-cache-filter', each],
  ['privileged', '--allow', ({ on }) => (on ? ['security.insecure'] : [])],
  ['pull', '--pull', when],
  ['shm_size', '--shm-size', one],
  ['ssh', '--ssh', each],
  ['tags', '--tag', each],
  ['target', '--target', one],
  ['ulimits', '--ulimit', ulimits],
];

function optionsOf(build: Field): BuildOption[] {
  return FLAGS.flatMap(([key, flag, values]) => {
    const field = build.get(key);
    if (!field || field.node.data === null) return [];
    return values(field).map((value) => (value === true ? { key, flag } : { key, flag, value }));
  });
}

function secretsOf(build: Field, { project, loaded, warn }: Draft): BuildSecret[] {
  return (build.get('secrets')?.items ?? []).flatMap((grant) => {
    const source = grant.get('source')?.text ?? '';
    const id = grant.get('target')?.text || source;
    const declared = project.node.get('secrets')?.get(source);
    const [file, variable] = [declared?.get('file')?.text, declared?.get('environment')?.text];
    if (file || variable) return [{ id, file, variable, value: variable && loaded.env.get(variable) }];
    warn(grant, `build.secrets: ${showKey(source)} is not applied: a build takes secrets from a file or a variable`);
    return [];
  });
}

function serviceContextsOf(build: Field, { known }: Draft): Record<string, string> {
  const contexts = build.get('additional_contexts')?.entries ?? [];
  return Object.fromEntries(
    contexts
      .filter(([, { text }]) => text.startsWith(SERVICE_CONTEXT))
      .map(([name, { text, node }]) => {
        const service = text.slice(SERVICE_CONTEXT.length);
        return known.has(service) ? [name, service] : node.fail(`there is no service ${node.shown(service)}`);
      }),
  );
}

function platformsOf(build: Field): string[] {
  const field = build.get('platforms');
  const platforms = [...new Set(field?.items.map(platformOf))].sort();
  if (platforms.length > MAX_SHIPPED_PLATFORMS)
    field?.node.failAtKey(`there are more than the limit of ${MAX_SHIPPED_PLATFORMS} platforms`);
  return platforms;
}

/** Compose's default name for a built image, corrected where Docker would refuse it. */
function defaultName(stack: string, service: string): string {
  const name = `${stack}-${service}`.toLowerCase();
  return referenceOf(name) ? name : name.replace(/[^a-z0-9]+/g, '-').replace(/-$/, '');
}

const build: Row = (field, draft) => {
  const { container, spec, stack, builds } = draft;
  const isNamed = Boolean(draft.service.node.get('image')?.text);
  if (!isNamed) container.image = defaultName(stack, spec.name);
  builds[spec.name] = {
    place: formatPlace(field.node.origin.keyAt ?? field.node.origin.at),
    context: field.get('context')?.text ?? draft.loaded.directory,
    dockerfile: field.get('dockerfile')?.text,
    dockerfileInline: field.get('dockerfile_inline')?.text,
    args: field.get('args')?.dictionary ?? {},
    secrets: secretsOf(field, draft),
    platforms: platformsOf(field),
    options: optionsOf(field),
    serviceContexts: serviceContextsOf(field, draft),
    isNamed,
    isForced: ['build', 'always'].includes(draft.service.node.get('pull_policy')?.text ?? ''),
  };
};

function periodMs(text: string): number {
  return parseDurationMs(text.replace(/^(\d+)w/, (_, weeks: string) => `${Number(weeks) * 7}d`));
}

function sourceOf(policy: string): ImageSource | undefined {
  if (policy === 'always' || policy === 'never' || policy === 'missing') return { pullPolicy: policy };
  if (policy === 'build') return undefined;
  const period = policy === 'daily' ? '1d' : policy === 'weekly' ? '1w' : /^every_(.+)$/.exec(policy)?.[1];
  if (period) return { pullPolicy: 'missing', refreshMs: periodMs(period) };
  throw new InputError(
    'expected always, never, missing, if_not_present, build, daily, weekly or the like of every_12h',
  );
}

const pullPolicy: Row = (field, { container, service, warn }) => {
  if (field.text === 'build' && !service.node.get('build'))
    warn(field, 'pull_policy: build is not applied, since the service has no "build"');
  container.imageSource =
    field.text === 'refresh'
      ? { pullPolicy: 'missing', refreshMs: service.get('pull_refresh_after')?.parse('duration', periodMs) ?? 0 }
      : field.parse('pull_policy', sourceOf);
};

export const IMAGE_ROWS: Record<string, Row> = {
  image: (field, { container }) => {
    container.image = field.text;
  },
  build,
  pull_policy: pullPolicy,
};
