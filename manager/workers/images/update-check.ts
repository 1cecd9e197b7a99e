// Asks registries what is newer than the images that services run: once a day, and for `berth outdated` and `update`.

import type { OutdatedImage } from '../../../shared/api/stacks.ts';
import { fullName, parseReference } from '../../../shared/model/image-reference.ts';
import { messageOf, Refusal } from '../../../shared/util/errors.ts';
import { byName } from '../../../shared/util/text.ts';
import { pause } from '../../../shared/util/wait.ts';
import { answerKey, autoUpdate, autoUpdateTargets, updatableServices } from '../../core/commands/image-updates.ts';
import { outdatedImageOf, recordChecks } from '../../core/images/outdated.ts';
import type { Found } from '../../core/images/pinning.ts';
import { registryOf } from '../../core/images/uses.ts';
import { isVersionTag, newerTags } from '../../core/images/versions.ts';
import type { ImageCheck, Login } from '../../core/state/images.ts';
import { groupBy } from '../../core/state/table.ts';
import { Connections } from '../registry/connections.ts';
import type { RegistryOptions } from '../registry/index.ts';
import { listTags, resolveTag } from '../registry/index.ts';
import type { WorkerContext } from '../run.ts';
import { runWorker } from '../run.ts';
import type { Vault } from '../secrets/vault.ts';
import { openLogin, type RegistryLookUp, registrySettings } from './look-up.ts';

const CHECKS_AT_ONCE = 8;
const CHECK_TIMEOUT_MS = 30_000;
/** A read token gets an answer this old again, so that it can't use up the logins' quota at a registry. */
const READER_MAX_AGE_MS = 60_000;
const TICK_MS = 60_000;
/** A manager that starts after the hour waits this long for its nodes, and then makes up for the check. */
const FIRST_TICK_MS = 5000;

interface Parts extends Omit<WorkerContext, 'dispatcher'> {
  vault: Vault;
  registries: RegistryLookUp;
  lookUpImages: boolean;
  /** The minute of the day, in this machine's time zone. Undefined: there is no daily check. */
  updateCheckMinute: number | undefined;
}

/** The last time that the clock showed that minute of the day. */
function lastTimeAt(minute: number, nowMs: number): number {
  const time = new Date(nowMs);
  if (time.setHours(0, minute, 0, 0) > nowMs) time.setDate(time.getDate() - 1);
  return time.getTime();
}

export class UpdateChecker {
  private readonly parts: Parts;
  /** The checks under way, by image, so that many callers cost a registry no more than one does. */
  private readonly running = new Map<string, Promise<ImageCheck>>();

  constructor(parts: Parts) {
    this.parts = parts;
    if (!parts.lookUpImages || parts.updateCheckMinute === undefined) return;
    const minute = parts.updateCheckMinute;
    runWorker(parts, async (signal) => {
      for (await pause(parts.clock, FIRST_TICK_MS, signal); !signal.aborted; await pause(parts.clock, TICK_MS, signal))
        await this.checkIfDue(minute).catch((error: unknown) =>
          parts.log.warn({}, `the check for newer images failed: ${messageOf(error)}`),
        );
    });
  }

  async outdated(of: string | undefined, refresh: boolean, isAdmin: boolean): Promise<OutdatedImage[]> {
    const { loop, lookUpImages } = this.parts;
    if (!lookUpImages && refresh)
      throw new Refusal('conflict', 'the manager runs with --image-lookup off, and asks no registry');
    const names = of === undefined ? undefined : [of];
    if (refresh) await this.check(names, isAdmin ? 0 : READER_MAX_AGE_MS);
    return loop.read((state) =>
      updatableServices(state, names)
        .sort(byName)
        .flatMap((service) => outdatedImageOf(state, service) ?? []),
    );
  }

  /** What each service's tag stands for now, with its platforms, by `answerKey`. */
  async latest(names: string[] | undefined): Promise<Map<string, Found>> {
    const services = await this.parts.loop.read((state) => updatableServices(state, names));
    const found = new Map<string, Found>();
    const asked = [...groupBy(services, ({ stack }) => stack)].map(async ([stack, own]) => {
      const answers = await this.parts.registries.ask({ stack, images: own.map(({ spec }) => spec.container.image) });
      for (const service of own) found.set(answerKey(service), answers.get(service.spec.container.image));
    });
    await Promise.all(asked);
    return found;
  }

  private async checkIfDue(minute: number): Promise<void> {
    const { loop, registries, log } = this.parts;
    const isDue = await loop.read((state, nowMs) => {
      const [first] = state.revisions.values();
      const lastMs = state.notifications.tables.lastRun.get('update-check')?.atMs ?? first?.atMs;
      return lastMs !== undefined && (lastMs < lastTimeAt(minute, nowMs) || lastMs > nowMs);
    });
    if (!isDue) return;
    await this.check(undefined);
    const targets = await loop.read((state) =>
      [...state.services.values()].flatMap((service) =>
        autoUpdateTargets(state, service).map((image) => ({ service, image })),
      ),
    );
    // Once a service is being updated, `autoUpdate` ignores its further targets.
    for (const { service, image } of targets) {
      const found = (await registries.ask({ stack: service.stack, images: [image] })).get(image);
      await loop
        .submit((tx) => autoUpdate(tx, service.name, image, found))
        .catch((error: unknown) => log.warn({}, `${service.name} was not updated: ${messageOf(error)}`));
    }
    // A service on a new tag may have a still newer one, which auto_update doesn't take.
    const updated = await loop.read((state) =>
      targets.flatMap(({ service: { name, spec }, image }) => {
        const now = state.services.get(name)?.spec.container.image;
        return image && now && now !== spec.container.image ? `service/${name}` : [];
      }),
    );
    if (updated.length > 0) await this.check(updated);
    await loop.submit(({ state, nowMs }) =>
      state.notifications.tables.lastRun.put({ job: 'update-check', atMs: nowMs }),
    );
  }

  /** Checks each image once, however many services run it, with the login of a stack that has one. */
  private async check(names: string[] | undefined, maxAgeMs = 0): Promise<void> {
    const { loop, vault } = this.parts;
    const { logins, settings } = await loop.read((state, nowMs) => {
      const logins = new Map<string, Login | undefined>();
      for (const { stack, spec } of updatableServices(state, names)) {
        const image = fullName(spec.container.image);
        if (Math.abs(nowMs - (state.images.checks.get(image)?.atMs ?? 0)) < maxAgeMs) continue;
        logins.set(image, logins.get(image) ?? state.images.loginsByStack.of(stack).get(registryOf(spec) ?? ''));
      }
      return { logins, settings: registrySettings(state) };
    });
    const connections = new Connections(settings);
    const [queue, checks] = [logins.entries(), [] as ImageCheck[]];
    const work = async (): Promise<void> => {
      for (const [image, login] of queue) {
        const options = { ...settings, connections, login: openLogin(vault, login), timeoutMs: CHECK_TIMEOUT_MS };
        const check =
          this.running.get(image) ?? this.checkImage(image, options).finally(() => this.running.delete(image));
        this.running.set(image, check);
        checks.push(await check);
      }
    };
    await Promise.all(Array.from({ length: CHECKS_AT_ONCE }, work)).finally(() => connections.close());
    await loop.submit((tx) => recordChecks(tx, checks));
  }

  private async checkImage(image: string, options: RegistryOptions): Promise<ImageCheck> {
    const check: ImageCheck = { image, atMs: this.parts.clock.nowMs() };
    const { version: tag } = parseReference(image);
    try {
      check.digest = await resolveTag(image, options);
      if (isVersionTag(tag)) check.newer = newerTags(tag, await listTags(image, options));
    } catch (error) {
      check.error = messageOf(error);
    }
    return check;
  }
}
