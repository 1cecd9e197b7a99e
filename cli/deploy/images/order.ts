import type { Platform } from '../../../shared/model/node.ts';
import { parsePlatform, runsOn } from '../../../shared/model/platform.ts';
import type { ServiceSpec } from '../../../shared/model/spec.ts';
import { InputError } from '../../../shared/util/errors.ts';
import type { BuildSpec } from '../../compose/build-spec.ts';
import type { LocalStack } from '../../compose/translate/draft.ts';
import type { BuildOrder } from './build.ts';

export function buildOf({ builds }: LocalStack, service: string): BuildSpec | undefined {
  return Object.hasOwn(builds, service) ? builds[service] : undefined;
}

/** Of `build.platforms`, only those that a node can run, since the others may take an emulator that isn't there. */
function platformsFor({ task }: ServiceSpec, { platforms }: BuildSpec, nodes: Platform[]): (string | undefined)[] {
  if (task.container.platform || platforms.length === 0) return [task.container.platform];
  const useful = platforms.filter((platform) => nodes.some((node) => runsOn(parsePlatform(platform), node)));
  return useful.length > 0 ? useful : platforms;
}

/** A service is built after those that it depends on or takes as a context, since its FROM may name their images. */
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
