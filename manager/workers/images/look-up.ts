import {
  type ImageAnswer,
  type ImageQuestion,
  RegistryLogin,
  type RegistryLogins,
} from '../../../shared/model/image.ts';
import { parseReference, referenceOf } from '../../../shared/model/image-reference.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import type { Found } from '../../core/images/pinning.ts';
import { olderNodesFor } from '../../core/images/uses.ts';
import type { Login } from '../../core/state/images.ts';
import type { State } from '../../core/state/state.ts';
import {
  Connections,
  type ImageFacts,
  inspectImage,
  listVolumes,
  NoSuchImage,
  type RegistryOptions,
} from '../registry/index.ts';
import type { WorkerContext } from '../run.ts';
import type { Vault } from '../secrets/vault.ts';

/** For all of a stack's images together. A silent registry is given up on sooner, at its first request. */
const LOOKUP_TIMEOUT_MS = 20_000;
const LOOKUPS_AT_ONCE = 16;
/** How long the answers that a CLI was given are kept for its deploy. */
const REUSE_MS = 30_000;
const MAX_KNOWN_DIGESTS = 5000;

interface Parts extends Pick<WorkerContext, 'loop' | 'clock'> {
  vault: Vault;
  lookUpImages: boolean;
}

export function openLogin(vault: Vault, login: Login | undefined): RegistryLogin | undefined {
  return login && RegistryLogin.parse(JSON.parse(vault.open(login.sealed).toString()));
}

/** The manager uses the same mirrors and insecure registries as the nodes' Docker engines. */
export function registrySettings(state: State): { insecureRegistries: string[]; mirrors: string[] } {
  const engines = [...state.nodes.values()].map((node) => node.fingerprint.engine);
  return {
    insecureRegistries: [...new Set(engines.flatMap((engine) => engine?.insecureRegistries ?? []))],
    mirrors: [...new Set(engines.flatMap((engine) => engine?.mirrors ?? []))],
  };
}

/** Asks registries about a stack's images, with the logins that the CLI sent or else the stored ones. */
export class RegistryLookUp {
  private readonly parts: Parts;
  /** By stack: what a CLI was just told. Its deploy reuses that, and doesn't wait for a silent registry twice. */
  private readonly recent = new Map<string, { untilMs: number; found: Map<string, Found> }>();
  /** By `digestKey`, oldest first. A digest's platforms never change, and asking again would use up pull quota. */
  private readonly platforms = new Map<string, string[]>();

  constructor(parts: Parts) {
    this.parts = parts;
  }

  /** The manager runs with `--image-lookup off`. */
  get isOff(): boolean {
    return !this.parts.lookUpImages;
  }

  async forDeploy(question: ImageQuestion): Promise<Map<string, Found>> {
    this.forgetOld();
    const recent = this.recent.get(question.stack)?.found ?? new Map<string, Found>();
    this.recent.delete(question.stack);
    const asked = await this.ask({ ...question, images: question.images.filter((image) => !recent.has(image)) });
    return new Map([...recent, ...asked]);
  }

  /** Asks about one image even if its digest is known, since the registry may have deleted it. */
  async confirm(stack: string, image: string, logins?: RegistryLogins): Promise<Found> {
    return (await this.ask({ stack, images: [image], logins }, 'confirm')).get(image);
  }

  /** Tells a CLI which images the nodes can pull, so that it builds and sends the others. */
  async answer(question: ImageQuestion): Promise<ImageAnswer[]> {
    const { loop, clock } = this.parts;
    const { stack, images } = question;
    const found = await this.ask(question);
    this.forgetOld();
    this.recent.set(stack, { untilMs: clock.monotonicMs() + REUSE_MS, found });
    return loop.read((state) => {
      const specs = [...state.servicesByStack.of(stack).values()].map(({ spec }) => spec);
      const pinned = new Map(
        specs.flatMap(({ container, imageDigest }) => (imageDigest ? [[container.image, imageDigest]] : [])),
      );
      return images.map((image): ImageAnswer => {
        const facts = found.get(image) ?? new Error('the manager runs with --image-lookup off');
        if (!(facts instanceof Error)) return { image, status: 'found', digest: facts.digest, olderNodes: [] };
        const isAbsent = facts instanceof NoSuchImage;
        const digest = pinned.get(image);
        if (digest && !isAbsent) return { image, status: 'found', digest, olderNodes: [] };
        const olderNodes = olderNodesFor(state, stack, image);
        return { image, status: isAbsent ? 'absent' : 'unknown', cause: facts.message, olderNodes };
      });
    });
  }

  private remember(image: string, { digest, platforms }: ImageFacts): void {
    const key = digestKey(image, digest);
    this.platforms.delete(key);
    this.platforms.set(key, platforms);
    const [oldest] = this.platforms.keys();
    if (oldest && this.platforms.size > MAX_KNOWN_DIGESTS) this.platforms.delete(oldest);
  }

  private forgetOld(): void {
    for (const [stack, { untilMs }] of this.recent)
      if (untilMs < this.parts.clock.monotonicMs()) this.recent.delete(stack);
  }

  /** By image. It is empty if the manager asks no registry. */
  async ask(question: ImageQuestion, digests?: 'confirm'): Promise<Map<string, Found>> {
    if (this.isOff || question.images.length === 0) return new Map();
    const deployed = await this.parts.loop.read(deployedDigests);
    return this.askEach(question, async (image, options) => {
      const { version } = parseReference(image);
      const known = (digest: string): string[] | undefined =>
        this.platforms.get(digestKey(image, digest)) ?? deployed.get(digestKey(image, digest));
      const platforms = digests === 'confirm' ? undefined : known(version);
      if (platforms) return { digest: version, platforms };
      const facts = await inspectImage(image, { ...options, known });
      this.remember(image, facts);
      return facts;
    });
  }

  /** Like `ask`, for the paths that each image declares as `VOLUME`. */
  volumes(question: ImageQuestion): Promise<Map<string, string[] | Error>> {
    return this.askEach(question, listVolumes);
  }

  private async askEach<Answer>(
    { stack, images, logins = {} }: ImageQuestion,
    read: (image: string, options: RegistryOptions) => Promise<Answer>,
  ): Promise<Map<string, Answer | Error>> {
    const { loop, clock, vault } = this.parts;
    const found = new Map<string, Answer | Error>();
    if (this.isOff) return found;
    const [{ insecureRegistries, mirrors }, stored] = await loop.read(
      (state) => [registrySettings(state), new Map(state.images.loginsByStack.of(stack))] as const,
    );
    const connections = new Connections({ insecureRegistries });
    const sent = new Map(Object.entries(logins));
    const deadlineMs = clock.monotonicMs() + LOOKUP_TIMEOUT_MS;
    const queue = new Set(images).values();
    const askAbout = async (image: string): Promise<Answer> => {
      const { registry } = parseReference(image);
      const login = sent.get(registry) ?? openLogin(vault, stored.get(registry));
      const timeoutMs = Math.max(1, Math.round(deadlineMs - clock.monotonicMs()));
      return read(image, { connections, mirrors, login, timeoutMs });
    };
    const failed = (error: unknown): Error => (error instanceof Error ? error : new Error(messageOf(error)));
    const work = async (): Promise<void> => {
      for (const image of queue) found.set(image, await askAbout(image).catch(failed));
    };
    await Promise.all(Array.from({ length: LOOKUPS_AT_ONCE }, work));
    connections.close();
    return found;
  }
}

/** The key includes the repository, since one repository having a digest says nothing about another. */
function digestKey(image: string, digest: string): string {
  const { registry, repository } = referenceOf(image) ?? {};
  return `${registry}/${repository}@${digest}`;
}

/** The platforms of the images that services run, by `digestKey`. These outlast a restart of the manager. */
function deployedDigests(state: State): Map<string, string[]> {
  const deployed = new Map<string, string[]>();
  for (const { spec } of state.services.values()) {
    const platforms = spec.placement.imagePlatforms;
    if (spec.imageDigest && platforms) deployed.set(digestKey(spec.container.image, spec.imageDigest), platforms);
  }
  return deployed;
}
