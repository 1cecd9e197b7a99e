import {
  type ImageAnswer,
  type ImageQuestion,
  RegistryLogin,
  type RegistryLogins,
} from '../../../shared/model/image.ts';
import { parseReference } from '../../../shared/model/image-reference.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import type { BaseParts } from '../../api/context.ts';
import type { Found } from '../../core/images/pinning.ts';
import { olderNodesFor } from '../../core/images/uses.ts';
import type { Login } from '../../core/state/images.ts';
import type { State } from '../../core/state/state.ts';
import { Connections, type ImageFacts, inspectImage, NoSuchImage } from '../registry/index.ts';
import type { Vault } from '../secrets/vault.ts';
import { deployedDigests, digestKey, KnownDigests } from './known-digests.ts';

/** For all of a stack's images together. A registry that is silent is given up sooner, at its first request. */
const LOOKUP_TIMEOUT_MS = 20_000;
const LOOKUPS_AT_ONCE = 16;
const HAND_OVER_MS = 30_000;

export function openLogin(vault: Vault, login: Login | undefined): RegistryLogin | undefined {
  return login && RegistryLogin.parse(JSON.parse(vault.open(login.sealed).toString()));
}

/** The manager trusts the registries that the engines do. */
function registrySettings(state: State): { insecureRegistries: string[]; mirrors: string[] } {
  const engines = [...state.nodes.values()].map((node) => node.fingerprint.engine);
  return {
    insecureRegistries: [...new Set(engines.flatMap((engine) => engine?.insecureRegistries ?? []))],
    mirrors: [...new Set(engines.flatMap((engine) => engine?.mirrors ?? []))],
  };
}

/** Asks registries about a stack's images, with the logins that were sent or else those that it has. */
export class LookUps {
  private readonly parts: BaseParts;
  /** What a CLI was just told, by stack. Its deploy takes these, rather than wait for a silent registry twice. */
  private readonly told = new Map<string, { untilMs: number; found: Map<string, Found> }>();
  private readonly known = new KnownDigests();

  constructor(parts: BaseParts) {
    this.parts = parts;
  }

  async forDeploy(question: ImageQuestion): Promise<Map<string, Found>> {
    this.forgetOld();
    const told = this.told.get(question.stack)?.found ?? new Map<string, Found>();
    this.told.delete(question.stack);
    const asked = await this.ask({ ...question, images: question.images.filter((image) => !told.has(image)) });
    return new Map([...told, ...asked]);
  }

  /** Asks even about a digest that is known, since the registry may have deleted it. */
  async one(stack: string, image: string, logins?: RegistryLogins): Promise<Found> {
    return (await this.ask({ stack, images: [image], logins }, 'confirm')).get(image);
  }

  async answer(question: ImageQuestion): Promise<ImageAnswer[]> {
    const { loop, clock } = this.parts;
    const { stack, images } = question;
    const found = await this.ask(question);
    this.forgetOld();
    this.told.set(stack, { untilMs: clock.monotonicMs() + HAND_OVER_MS, found });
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

  private forgetOld(): void {
    for (const [stack, { untilMs }] of this.told) if (untilMs < this.parts.clock.monotonicMs()) this.told.delete(stack);
  }

  private async ask({ stack, images, logins = {} }: ImageQuestion, digests?: 'confirm'): Promise<Map<string, Found>> {
    const { loop, clock, vault, lookUpImages } = this.parts;
    const found = new Map<string, Found>();
    if (!lookUpImages || images.length === 0) return found;
    const [{ insecureRegistries, mirrors }, stored, deployed] = await loop.read(
      (state) =>
        [registrySettings(state), new Map(state.images.loginsByStack.of(stack)), deployedDigests(state)] as const,
    );
    const connections = new Connections({ insecureRegistries });
    const sent = new Map(Object.entries(logins));
    const deadlineMs = clock.monotonicMs() + LOOKUP_TIMEOUT_MS;
    const queue = new Set(images).values();
    const inspect = async (image: string): Promise<ImageFacts> => {
      const { registry, version } = parseReference(image);
      const known = (digest: string): string[] | undefined =>
        this.known.get(image, digest) ?? deployed.get(digestKey(image, digest));
      const platforms = digests === 'confirm' ? undefined : known(version);
      if (platforms) return { digest: version, platforms };
      const login = sent.get(registry) ?? openLogin(vault, stored.get(registry));
      const timeoutMs = Math.max(1, Math.round(deadlineMs - clock.monotonicMs()));
      const facts = await inspectImage(image, { connections, mirrors, login, known, timeoutMs });
      this.known.add(image, facts);
      return facts;
    };
    const failed = (error: unknown): Error => (error instanceof Error ? error : new Error(messageOf(error)));
    const work = async (): Promise<void> => {
      for (const image of queue) found.set(image, await inspect(image).catch(failed));
    };
    await Promise.all(Array.from({ length: LOOKUPS_AT_ONCE }, work));
    connections.close();
    return found;
  }
}
