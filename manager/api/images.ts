import { canonicalJson, sameContent } from '../../shared/canonical.ts';
import { Refusal } from '../../shared/errors.ts';
import type { RegistryLogins } from '../../shared/model/image.ts';
import type { ServiceSpec, StackSpec } from '../../shared/model/spec.ts';
import type { Vault } from '../host/vault.ts';
import { pin, wantsLookUp } from '../images/pinning.ts';
import { registryOf, shippedIds } from '../images/uses.ts';
import { loginKey } from '../state/images.ts';
import type { Turn } from '../turn.ts';
import type { ApiParts } from './context.ts';
import { openLogin } from './images/look-up.ts';
import type { Shelf } from './images/shelf.ts';
import type { Preparation } from './preparation.ts';

/** They are no part of any spec, so a new password rolls nothing. One that isn't sent stays as it is. */
function recordLogins({ state }: Turn, vault: Vault, { name: stack, services }: StackSpec, sent: RegistryLogins): void {
  const { logins } = state.images;
  const used = new Set(services.map(({ task }) => registryOf(task)));
  for (const [registry, login] of Object.entries(sent)) {
    if (!used.has(registry) || sameContent(login, openLogin(vault, logins.get(loginKey({ stack, registry })))))
      continue;
    logins.put({ stack, registry, sealed: vault.seal(Buffer.from(canonicalJson(login))) });
  }
}

function claimShipped({ isRehearsal }: Turn, shelf: Shelf, { name: stack, services }: StackSpec): void {
  if (isRehearsal) return;
  for (const { name, task } of services) {
    const ids = shippedIds(task);
    if (!task.container.imageSource?.shipped || (ids.length > 0 && ids.every((id) => shelf.has(id)))) continue;
    const advice = 'deploy from a machine that has it, or can build it';
    throw new Refusal(
      'conflict',
      `the manager doesn't have ${task.container.image}, the image of ${stack}_${name}; ${advice}`,
    );
  }
  const claimed = services.flatMap(({ task }) => shippedIds(task));
  // It looks at the state only once this deploy is committed or undone.
  if (claimed.length > 0) void shelf.sweep(claimed);
}

/** Fills in each image's digest and platforms, and takes the logins out of the stack. */
export async function withImageFacts(parts: ApiParts, { logins = {}, ...sent }: StackSpec): Promise<Preparation> {
  const { shelf, lookUps } = parts;
  const { name } = sent;
  const { deployed, lastMs, nowMs } = await parts.loop.read((state, nowMs) => ({
    deployed: new Map(state.servicesByStack.of(name)),
    lastMs: new Map(Object.entries(state.images.lookups.get(name)?.atMs ?? {})),
    nowMs,
  }));
  const wishes = sent.services.map((service) => {
    const { image } = service.task.container;
    const spec = deployed.get(`${name}_${service.name}`)?.spec;
    const before = spec?.container.image === image ? spec : undefined;
    return { service, image, before, isAsked: wantsLookUp(service.task, before, lastMs.get(image), nowMs) };
  });
  const images = wishes.filter(({ isAsked }) => isAsked).map(({ image }) => image);
  const found = await lookUps.forDeploy({ stack: name, images, logins });
  const warnings = new Set<string>();
  const atMs = new Map<string, number>();
  const services = wishes.map(({ service, image, before, isAsked }): ServiceSpec => {
    const answer = isAsked ? found.get(image) : undefined;
    const { task, warning } = pin(service.task, before, answer);
    if (warning) warnings.add(warning);
    const checkedMs = answer && !(answer instanceof Error) ? nowMs : lastMs.get(image);
    if (service.task.container.imageSource?.refreshMs && checkedMs !== undefined)
      atMs.set(image, Math.max(checkedMs, atMs.get(image) ?? 0));
    return { ...service, task };
  });
  const stack = { ...sent, services };
  await shelf.recheck(services.flatMap(({ task }) => shippedIds(task)));
  const record = (turn: Turn): void => {
    const { lookups } = turn.state.images;
    claimShipped(turn, shelf, stack);
    recordLogins(turn, parts.vault, stack, logins);
    const times = { stack: name, atMs: Object.fromEntries(atMs) };
    if (atMs.size === 0) lookups.delete(name);
    else if (!sameContent(times, lookups.get(name))) lookups.put(times);
  };
  return { stack, warnings: [...warnings], record };
}
