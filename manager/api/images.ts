import { messageOf } from '../../shared/errors.ts';
import type { ServiceSpec, StackSpec } from '../../shared/model/spec.ts';
import { inspectImage } from '../registry/index.ts';
import type { State } from '../state/state.ts';
import type { ApiParts } from './context.ts';

/** For all of a stack's images together. A registry that is slow must not hold a deploy up for long. */
const LOOKUP_TIMEOUT_MS = 5000;
const LOOKUPS_AT_ONCE = 16;

type Found = Awaited<ReturnType<typeof inspectImage>> | Error;

/** The manager trusts the registries that the engines do. */
function registrySettings(state: State): { insecureRegistries: string[]; mirrors: string[] } {
  const engines = [...state.nodes.values()].map((node) => node.fingerprint.engine);
  return {
    insecureRegistries: [...new Set(engines.flatMap((engine) => engine?.insecureRegistries ?? []))],
    mirrors: [...new Set(engines.flatMap((engine) => engine?.mirrors ?? []))],
  };
}

async function lookUpAll({ loop, clock }: ApiParts, images: Set<string>): Promise<Map<string, Found>> {
  const settings = await loop.read(registrySettings);
  const deadlineMs = clock.monotonicMs() + LOOKUP_TIMEOUT_MS;
  const found = new Map<string, Found>();
  const queue = images.values();
  const work = async (): Promise<void> => {
    for (const image of queue) {
      const timeoutMs = Math.max(1, Math.round(deadlineMs - clock.monotonicMs()));
      found.set(
        image,
        await inspectImage(image, { ...settings, timeoutMs }).catch((error: unknown) => new Error(messageOf(error))),
      );
    }
  };
  await Promise.all(Array.from({ length: LOOKUPS_AT_ONCE }, work));
  return found;
}

/** Fills in each image's digest and platforms. Where its registry can't be asked, what it said before stands. */
export async function withImageFacts(
  parts: ApiParts,
  stack: StackSpec,
): Promise<{ stack: StackSpec; warnings: string[] }> {
  const images = new Set(stack.services.map(({ task }) => task.container.image));
  const found = parts.lookUpImages ? await lookUpAll(parts, images) : new Map<string, Found>();
  const deployed = await parts.loop.read((state) => new Map(state.servicesByStack.of(stack.name)));
  const warnings = new Set<string>();
  const services = stack.services.map((service): ServiceSpec => {
    const { container, placement } = service.task;
    const answer = found.get(container.image);
    if (!answer) return service;
    const before = deployed.get(`${stack.name}_${service.name}`)?.spec;
    const remembered = before?.container.image === container.image ? before : undefined;
    const { digest, platforms } =
      answer instanceof Error
        ? { digest: remembered?.imageDigest, platforms: remembered?.placement.imagePlatforms }
        : answer;
    if (answer instanceof Error) {
      const outcome = digest
        ? 'so the digest that is deployed is kept'
        : 'so its tag is not pinned, and no node is filtered by platform';
      warnings.add(`the registry gave no digest for ${container.image} (${answer.message}), ${outcome}`);
    }
    return {
      ...service,
      task: { container, imageDigest: digest, placement: { ...placement, imagePlatforms: platforms } },
    };
  });
  return { stack: { ...stack, services }, warnings: [...warnings] };
}
