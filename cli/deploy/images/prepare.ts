import type { ImageAnswer, RegistryLogins, ShippedImage } from '../../../shared/model/image.ts';
import { fullName, referenceOf } from '../../../shared/model/image-reference.ts';
import type { Platform } from '../../../shared/model/node.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { Session } from '../../context.ts';
import type { PrepareStep, Purpose } from '../preparation.ts';
import { Builder, type BuildOrder, buildOf, buildOrders, missingSource } from './build.ts';
import { choose } from './choose.ts';
import { LocalEngine, type LocalImage } from './docker.ts';
import { loginsFor, proxyVariables, readDockerConfigs, withProxies } from './docker-config.ts';
import { sendImage } from './send.ts';
import { sourceHashOf } from './source-hash.ts';

/** The inputs and the growing results of resolving one stack's images. */
interface Preparation {
  session: Session;
  local: LocalStack;
  purpose: Purpose;
  engine: LocalEngine;
  warn(warning: string): void;
  /** The images to send, by service. An empty list tells the manager to keep the deployed image. */
  shipped: Map<string, LocalImage[]>;
  /** By service, the id of the local image with its tag, if that is neither this deploy's build nor the registry's. */
  localIds: Map<string, string>;
  /** The source hash of each image that was built, by the image's full name. */
  sourceHashes: Map<string, string | undefined>;
}

const imageOf = ({ task }: ServiceSpec): string => task.container.image;
const policyOf = ({ task }: ServiceSpec): string | undefined => task.container.imageSource?.pullPolicy;

function mayBePulled(local: LocalStack, service: ServiceSpec): boolean {
  return policyOf(service) !== 'never' && buildOf(local, service.name)?.isNamed !== false;
}

async function askRegistries(
  { session, local }: Preparation,
  images: string[],
  logins: RegistryLogins,
): Promise<Map<string, ImageAnswer>> {
  if (images.length === 0) return new Map();
  const question = { stack: local.stack.name, images: [...new Set(images)], logins };
  const answers = await session.api.call('POST /v1/images/look-up', { body: question });
  return new Map(answers.map((answer) => [answer.image, answer]));
}

/**
 * This is asked even if no build depends on it, so that an unreachable cluster fails the deploy before a long build.
 */
async function nodePlatforms({ api }: Session): Promise<Platform[]> {
  return (await api.call('GET /v1/nodes')).flatMap(({ fingerprint }) => fingerprint.platform ?? []);
}

/**
 * Drops the builds that can't run here. That is a warning for a service with an `image:` to pull, as in a Swarm stack,
 * and fails a deploy for any other.
 */
async function feasible({ engine, purpose, warn }: Preparation, orders: BuildOrder[]): Promise<BuildOrder[]> {
  const trouble = orders.length > 0 ? await engine.whyUnreachable() : undefined;
  return orders.filter(({ service, image, build }) => {
    const cause = missingSource(build) ?? (trouble && `this machine's Docker engine can't be reached (${trouble})`);
    if (!cause) return true;
    const message = `${build.place}: service ${service} can't be built: ${cause}`;
    if (build.isNamed) warn(`${message}; ${image} is used as it is`);
    else if (purpose === 'deploy')
      throw new InputError(`${message}; with --no-build a service that is deployed keeps its image`);
    else warn(`${message}; a deploy would fail, unless with --no-build`);
    return false;
  });
}

async function buildAll(
  preparation: Preparation,
  services: ServiceSpec[],
  localImages: Map<string, LocalImage>,
): Promise<void> {
  const { session, local, engine, warn, shipped } = preparation;
  if (services.length === 0) return;
  const names = new Set(services.map(({ name }) => name));
  const orders = buildOrders(local, await nodePlatforms(session)).filter(({ service }) => names.has(service));
  const builder = new Builder(engine, session.output, local.directory, warn);
  for (const order of await feasible(preparation, orders)) {
    const { service, image, platforms } = order;
    const others = orders.filter((other) => other !== order).map((other) => other.image);
    preparation.sourceHashes.set(fullName(image), sourceHashOf(order, others));
    if (preparation.purpose === 'deploy') {
      shipped.set(service, await builder.build(order));
      continue;
    }
    const last = platforms.length === 1 ? localImages.get(image) : undefined;
    shipped.set(service, last ? [last] : []);
    warn(`a deploy builds ${image} first, and updates ${service} if that gives a new image; a plan builds nothing`);
  }
}

/** For each service that wasn't built, decides whether a local image is sent or the nodes pull from the registry. */
async function resolveUnbuilt(
  { local, purpose, engine, warn, shipped, localIds }: Preparation,
  localImages: Map<string, LocalImage>,
  answers: Map<string, ImageAnswer>,
): Promise<void> {
  const { services } = local.stack;
  const built = new Map(
    services
      .map((service) => [fullName(imageOf(service)), shipped.get(service.name)] as const)
      .filter(([, images]) => images),
  );
  for (const service of services.filter(({ name }) => !shipped.has(name))) {
    const name = imageOf(service);
    const [image, answer, shared] = [localImages.get(name), answers.get(name), built.get(fullName(name))];
    const isDefaultName = buildOf(local, service.name)?.isNamed === false;
    if (shared) {
      shipped.set(service.name, shared);
    } else if (!mayBePulled(local, service)) {
      if (image || isDefaultName) shipped.set(service.name, image ? [image] : []);
      if (image && !buildOf(local, service.name)) localIds.set(service.name, image.id);
      if (!image && isDefaultName && local.noBuild)
        warn(`this machine has no ${name}, so ${service.name} keeps the image that is deployed, and must have one`);
    } else if (image && answer) {
      const { use, warning } = await choose(
        image,
        answer,
        async () => purpose !== 'deploy' || engine.isInRegistry(name, image),
      );
      if (use === 'send') shipped.set(service.name, [image]);
      if (use !== 'registry') localIds.set(service.name, image.id);
      if (warning) warn(warning);
    }
  }
}

/**
 * Records in the spec where the image comes from. With a local image the pull policy is kept, because it says when that
 * image replaces the deployed one.
 */
function withSource(service: ServiceSpec, preparation: Preparation): ServiceSpec {
  const shipped = preparation.shipped.get(service.name)?.map(({ id, platform }): ShippedImage => ({ id, platform }));
  const localId = preparation.localIds.get(service.name);
  if (!shipped && !localId) return service;
  const { container } = service.task;
  const sourceHash = preparation.sourceHashes.get(fullName(container.image));
  const imageSource = localId ? { ...container.imageSource, shipped, localId } : { shipped, sourceHash };
  return { ...service, task: { ...service.task, container: { ...container, imageSource } } };
}

/** For an offline plan: the stack as a manager would leave it if it could resolve every tag to a digest. */
function offline(local: LocalStack): LocalStack {
  const services = local.stack.services.map((service): ServiceSpec => {
    const { container, placement } = service.task;
    const build = buildOf(local, service.name);
    const imageSource = build ? { shipped: [] } : policyOf(service) === 'never' ? container.imageSource : undefined;
    const imagePlatforms = build?.platforms.length ? build.platforms : placement.imagePlatforms;
    return {
      ...service,
      task: { container: { ...container, imageSource }, placement: { ...placement, imagePlatforms } },
    };
  });
  return { ...local, stack: { ...local.stack, services } };
}

/**
 * Builds the stack's images and sends the manager those that no registry has. From Docker's config it adds the proxies,
 * and the registry logins for the other images.
 */
export const withImages: PrepareStep = async (session, local, purpose) => {
  if (purpose === 'offline-plan') return offline(local);
  const { services } = local.stack;
  const warnings = new Set(local.warnings);
  const warn = (warning: string): void => {
    warnings.add(warning);
    session.output.warn([warning]);
  };
  const configs = await readDockerConfigs(process.env, warn);
  const engine = new LocalEngine(process.env, configs.own);
  const preparation: Preparation = {
    session,
    local,
    purpose,
    engine,
    warn,
    shipped: new Map(),
    localIds: new Map(),
    sourceHashes: new Map(),
  };
  const registryOf = (service: ServiceSpec): string[] =>
    mayBePulled(local, service) && !preparation.shipped.has(service.name)
      ? [referenceOf(imageOf(service))?.registry ?? []].flat()
      : [];
  const tagged = services.map(imageOf).filter((image) => referenceOf(image) && !image.includes('@'));
  const [localImages, logins, proxies] = await Promise.all([
    engine.find([...new Set(tagged)]),
    loginsFor(services.flatMap(registryOf), configs.all, process.env, warn),
    proxyVariables(configs.all, engine),
  ]);

  const buildable = services.filter(({ name }) => !local.noBuild && buildOf(local, name));
  const prefersRegistry = (service: ServiceSpec): boolean =>
    mayBePulled(local, service) && policyOf(service) !== undefined;
  const needsLookUp = (service: ServiceSpec): boolean =>
    (mayBePulled(local, service) && localImages.has(imageOf(service))) ||
    (prefersRegistry(service) && buildable.includes(service));
  const answers = await askRegistries(preparation, services.filter(needsLookUp).map(imageOf), logins);
  const isPulled = (service: ServiceSpec): boolean =>
    prefersRegistry(service) && answers.get(imageOf(service))?.status === 'found';
  await buildAll(
    preparation,
    buildable.filter((service) => !isPulled(service)),
    localImages,
  );
  await resolveUnbuilt(preparation, localImages, answers);

  for (const service of purpose === 'deploy' ? services : []) {
    for (const image of preparation.shipped.get(service.name) ?? [])
      await sendImage(session, engine, imageOf(service), image);
  }
  const used = new Set(services.flatMap(registryOf));
  const needed = Object.entries(logins).filter(([registry]) => used.has(registry));
  const stack = {
    ...local.stack,
    services: services.map((service) => withProxies(withSource(service, preparation), proxies, local)),
    ...(needed.length > 0 && { logins: Object.fromEntries(needed) }),
  };
  return { ...local, stack, warnings: [...warnings] };
};
