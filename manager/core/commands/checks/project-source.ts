// Keeps a deploy from changing another Compose project's stack, or from duplicating its own. Stacks are named after
// folders by default, so two projects can get one name, and one project two.

import type { ProjectSource, ServiceSpec, StackSpec } from '../../../../shared/model/spec.ts';
import { imageName } from '../../../../shared/model/writers.ts';
import { sameContent } from '../../../../shared/util/canonical.ts';
import type { Pin } from '../../state/pins.ts';
import { someOf } from '../../state/queries.ts';
import type { Service } from '../../state/records.ts';
import type { State } from '../../state/state.ts';
import { listInWords } from '../../storage/messages.ts';

/** Whether two sources are one project. Added files count as overrides of the same project. */
function isSameProject(earlier: ProjectSource | undefined, now: ProjectSource | undefined): boolean {
  if (!earlier || !now) return earlier === now;
  return earlier.host === now.host && earlier.files.every((file) => now.files.includes(file));
}

function describeSource(source: ProjectSource | undefined): string {
  return source ? `${source.files.join(', ')} on ${source.host}` : 'a file that was not recorded';
}

/** Risk: `berth deploy web`, typed out of habit from `docker compose up web`, would create a second stack named web. */
function serviceAsStack(state: State, { name, services, source }: StackSpec): string[] {
  if (!source || name === source.defaultName || state.servicesByStack.of(name).size > 0) return [];
  const full = state.services.get(name);
  const short = full ? name.slice(full.stack.length + 1) : name;
  if (!services.some((service) => service.name === short)) return [];
  const sameFiles = [...state.files.tables.source.values()].filter((each) => isSameProject(each.source, source));
  const stack =
    full?.stack ??
    [source.defaultName, ...sameFiles.map((each) => each.stack)].find(
      (each) =>
        state.services.get(`${each}_${name}`) ??
        [...state.volumes.inventories.values()].some(({ madeBy }) => madeBy?.some((volume) => volume.stack === each)),
    );
  if (stack === undefined) return [];
  return [
    `this would deploy the whole file again, as a second stack named ${name} beside ${stack}; to deploy one service, use --only ${short}`,
  ];
}

/**
 * Risk: this folder was deployed under another stack name, because the folder has been renamed, or because a name that
 * was given then is left out now.
 */
function sameFolder(state: State, { name, source, services }: StackSpec): string[] {
  const { source: sources } = state.files.tables;
  if (!source?.isNamedByFolder || !source.folderId || sources.get(name) || state.servicesByStack.of(name).size > 0)
    return [];
  const [file = ''] = source.files;
  const mounts = services.flatMap(({ task }) => task.container.mounts ?? []);
  const isPassedOn = ({ service, name: data }: Pin): boolean =>
    !state.services.get(service) && mounts.some((mount) => 'source' in mount && mount.source === data);
  const earlier = [...sources.values()].find(
    ({ stack, source: { host, folderId, files } }) =>
      host === source.host &&
      folderId === source.folderId &&
      files[0]?.endsWith(file.slice(file.lastIndexOf('/'))) &&
      someOf(state.pins.tables.pin.values(), (pin) => pin.service.startsWith(`${stack}_`) && !isPassedOn(pin)),
  );
  if (!earlier) return [];
  return [
    `this folder was deployed as the stack ${earlier.stack}, which has data; as ${name} it would be a second stack. To go on with the first, run "berth deploy ${earlier.stack}", or write "name: ${earlier.stack}" in the file; "berth deploy ${name}" makes the second`,
  ];
}

/** Risk: the stack was deployed from other files, and this deploy would remove or take over that project's services. */
function otherProject(state: State, { name: stack, services, source }: StackSpec, leaving: Service[]): string[] {
  const earlier = state.files.tables.source.get(stack)?.source;
  if (isSameProject(earlier, source)) return [];
  // A name that the user typed says which stack is meant. A name that comes from the folder may match by coincidence.
  const isCoincidence = earlier !== undefined && source?.isNamedByFolder === true;
  const isTaken = ({ name, task: { container } }: ServiceSpec): boolean => {
    const deployed = state.services.get(`${stack}_${name}`)?.spec.container;
    const hasData = state.pins.byService.of(`${stack}_${name}`).size > 0;
    if (!deployed) {
      const isStackVolume = (volume: string): boolean =>
        volume.startsWith(`${stack}_`) && state.pins.byData.of(`volume ${volume}`).size > 0;
      return (
        isCoincidence &&
        (hasData ||
          container.mounts?.some((mount) => mount.type === 'volume' && isStackVolume(mount.source ?? '')) === true)
      );
    }
    if (imageName(deployed.image) !== imageName(container.image))
      return isCoincidence || (hasData && earlier !== undefined);
    const settingsOf = ({ command, entrypoint, environment, ports }: typeof container): object => ({
      command,
      entrypoint,
      environment,
      ports,
    });
    return isCoincidence && hasData && !sameContent(settingsOf(deployed), settingsOf(container));
  };
  const taken = services.filter(isTaken).map(({ name }) => `${stack}_${name}`);
  const effects = [
    ...(leaving.length > 0 ? [`remove ${listInWords(leaving.map(({ name }) => name))}`] : []),
    ...(taken.length > 0 ? [`take over ${listInWords(taken)}, with any data`] : []),
  ];
  if (effects.length === 0) return [];
  return [
    `the stack ${stack} was deployed from ${describeSource(earlier)}, and this is ${describeSource(source)}: it would ${effects.join(', and ')}. If this is another project, give it another name: "berth deploy NAME"`,
  ];
}

/** Call this before the deploy is applied. `leaving` are the services that the deploy would remove. */
export function projectRisks(state: State, stack: StackSpec, leaving: Service[]): string[] {
  return [...serviceAsStack(state, stack), ...sameFolder(state, stack), ...otherProject(state, stack, leaving)];
}

/**
 * Records which files a stack was deployed from. A `deploy --only` into an existing stack records nothing, or the next
 * full deploy of that file could remove the other services unasked.
 */
export function recordSource(state: State, { name: stack, source, partial }: StackSpec): void {
  const { source: sources } = state.files.tables;
  const earlier = sources.get(stack);
  if (partial && state.servicesByStack.of(stack).size > 0) return;
  if (!source) sources.delete(stack);
  else if (!sameContent(earlier?.source, source)) sources.put({ stack, source });
}

/** Forgets a removed stack's source, unless the stack leaves data behind. */
export function forgetSource(state: State, stack: string, services: Service[]): void {
  if (services.every(({ name }) => state.pins.byService.of(name).size === 0)) state.files.tables.source.delete(stack);
}
