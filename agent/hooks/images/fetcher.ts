import { machine } from 'node:os';
import { RegistryLogin, type ShippedImage, shippedTag } from '../../../shared/model/image.ts';
import type { Platform } from '../../../shared/model/node.ts';
import { parsePlatform, readArchitecture, runsOn } from '../../../shared/model/platform.ts';
import type { Assignment } from '../../../shared/model/task.ts';
import { messageOf } from '../../../shared/util/errors.ts';
import { EngineError, type EngineSession } from '../../docker/engine.ts';
import { imageOf } from '../../docker/image.ts';
import { Puller } from '../../docker/images.ts';
import type { HostContext } from '../context.ts';
import type { ImageProvider } from '../task-hook.ts';
import type { ImageCollector, Purpose } from './collector.ts';
import { findImage } from './engine-images.ts';
import { loadImage } from './load.ts';

/**
 * The names that the engine may have a task's image under. The engine that built a shipped image has it by id only,
 * without Berth's tag.
 */
export function namesOf(task: Assignment): string[] {
  return task.container.imageSource?.shipped?.flatMap(({ id }) => [shippedTag(id), id]) ?? [imageOf(task)];
}

/**
 * The newest variant of a shipped image that runs on this node. If none does, the Compose file has said that the node
 * can emulate one.
 */
export function shippedFor({ container }: Assignment, node: Platform): ShippedImage | undefined {
  const { shipped = [] } = container.imageSource ?? {};
  return shipped.findLast(({ platform }) => runsOn(parsePlatform(platform), node)) ?? shipped[0];
}

function isRefusal(error: unknown): error is EngineError {
  return error instanceof EngineError && error.kind === 'refused';
}

/** Gets a task's image from its registry or from the manager. */
export class ImageFetcher implements ImageProvider {
  private readonly context: HostContext;
  private readonly collector: ImageCollector;
  private readonly puller: Puller;
  /**
   * The engine's platform, once `has` has been called. The variant comes from the kernel, which alone tells ARMv6 from
   * ARMv7.
   */
  private platform: Platform = { os: 'linux', ...readArchitecture(machine()) };

  constructor(context: HostContext, collector: ImageCollector) {
    this.context = context;
    this.collector = collector;
    this.puller = new Puller(() => context.docker(), context.clock);
  }

  async has(task: Assignment, engine: EngineSession): Promise<boolean> {
    const { imageSource, platform } = task.container;
    this.platform = { ...this.platform, os: engine.facts.os, ...readArchitecture(engine.facts.arch) };
    const shipped = shippedFor(task, this.platform);
    if (shipped) return (await engine.hasImage(shippedTag(shipped.id))) || engine.hasImage(shipped.id);
    return imageSource?.pullPolicy !== 'always' && engine.hasImage(imageOf(task), platform);
  }

  async fetch(task: Assignment, engine: EngineSession, signal: AbortSignal): Promise<void> {
    const { context } = this;
    const { imageSource, platform } = task.container;
    const image = imageOf(task);
    try {
      await this.download(task, signal, 'task');
    } catch (error) {
      // With `pull_policy: always`, a registry that is down must not stop a service whose image the node has. `repin`
      // is the exception: the service is still running then, and the node's copy may be older than what it runs.
      const mayUseOwn = imageSource?.pullPolicy === 'always' && !imageSource.repin && !imageSource.shipped?.length;
      if (!mayUseOwn || !(await engine.hasImage(image, platform))) throw error;
      context.log.warn({ image }, `using the image that the node has: ${messageOf(error)}`);
    }
  }

  /** Fetches the image of a task that the node doesn't have yet, and may never get. */
  prePull(task: Assignment, signal: AbortSignal): Promise<void> {
    return this.download(task, signal, 'pre-pull');
  }

  /** Runs a shipped image by its id, because on this node its name may belong to another image. */
  async prepare(task: Assignment): Promise<Assignment> {
    const shipped = shippedFor(task, this.platform);
    if (!shipped) return task;
    const found = await findImage(this.context.docker(), shippedTag(shipped.id), shipped.id);
    return { ...task, container: { ...task.container, image: found?.id ?? shipped.id } };
  }

  private async download(task: Assignment, signal: AbortSignal, purpose: Purpose): Promise<void> {
    const { context, collector } = this;
    const { imageSource, platform } = task.container;
    const image = imageOf(task);
    const shipped = shippedFor(task, this.platform);
    if (shipped)
      return collector.track(shippedTag(shipped.id), () => loadImage(context, image, shipped.id, signal), purpose);
    if (imageSource?.pullPolicy === 'never')
      throw new EngineError('refused', `image ${image} is not on the node, and its pull_policy is never`);
    await collector.track(image, () => this.pull(image, platform, signal), purpose);
  }

  private async pull(image: string, platform: string | undefined, signal: AbortSignal): Promise<void> {
    const login = await this.loginFor(image);
    const pull = (as?: RegistryLogin): Promise<void> => this.puller.pull(image, signal, platform, as);
    try {
      await pull(login instanceof Error ? undefined : login);
    } catch (error) {
      if (!login || !isRefusal(error) || !/login|denied|unauthori[sz]ed|forbidden/i.test(error.message)) throw error;
      if (login instanceof Error)
        throw new EngineError('transient', `can't ask the manager for a login (${login.message}): ${error.message}`);
      // Try again without the login, so that an expired one doesn't block a public image.
      await pull().catch((second: unknown) => {
        const advice = 'the login of the last deploy was tried; after "docker login", deploy again';
        throw isRefusal(second) ? new EngineError('refused', `${error.message}; ${advice}`) : second;
      });
    }
  }

  /**
   * Asks the manager for the registry's login. It is asked for at each pull and never stored, so it is always the
   * latest.
   */
  private async loginFor(image: string): Promise<RegistryLogin | Error | undefined> {
    try {
      const path = `/v1/node/registry-login?${new URLSearchParams({ image })}`;
      return RegistryLogin.optional().parse(
        (await this.context.manager().call<{ login?: unknown }>('GET', path)).login,
      );
    } catch (error) {
      return new Error(messageOf(error));
    }
  }
}
