// `berth update` and `x-berth.auto_update`: moving services to newer images without their Compose file.
import type { Applied } from '../../../shared/api/schemas.ts';
import { fullName } from '../../../shared/model/image-reference.ts';
import { followsTag, noteDigest, outdatedImageOf } from '../images/outdated.ts';
import type { Found } from '../images/pinning.ts';
import { withImage } from '../images/pinning.ts';
import { retagged } from '../images/versions.ts';
import { releaseOf } from '../orchestrator/release.ts';
import { findServices } from '../state/find.ts';
import type { PinnedImage } from '../state/images.ts';
import { isWanted, stoppedReason } from '../state/queries.ts';
import type { Release, Service } from '../state/records.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';
import { releaseServices } from './stacks.ts';

const MAX_REMEMBERED = 50;

function releaseWith(service: Service, image: string, pinned: PinnedImage): { stack: string; release: Release } {
  const release = releaseOf(service);
  const task = withImage({ ...release.task, container: { ...release.task.container, image } }, pinned);
  return { stack: service.stack, release: { ...release, task } };
}

/** The services that `berth update` looks at. */
export function updatableServices(state: State, names: string[] | undefined): Service[] {
  return (names?.length ? findServices(state, ...names) : [...state.services.values()]).filter(followsTag);
}

/** Names the image too, since a deploy may change a service's image while its registry is being asked. */
export function answerKey({ name, spec }: Service): string {
  return `${name} ${spec.container.image}`;
}

/** Moves services to what their tags stand for. `found` has the registries' answers, by `answerKey`. */
export function updateImages(
  tx: Transaction,
  names: string[] | undefined,
  found: Map<string, Found>,
  actor: string,
): Applied {
  const warnings: string[] = [];
  const releases = updatableServices(tx.state, names).flatMap((service) => {
    const { imageDigest, container } = service.spec;
    const answer = found.get(answerKey(service));
    noteDigest(tx.state, container.image, answer);
    const keeps = `${service.name} keeps its image`;
    if (!found.has(answerKey(service))) warnings.push(`${keeps}, which a deploy has just set`);
    else if (!answer) warnings.push(`${keeps}: the manager runs with --image-lookup off`);
    else if (answer instanceof Error) warnings.push(`${keeps}: ${answer.message}`);
    else if (!imageDigest) warnings.push(`${keeps}, which is not pinned to a digest; use "berth deploy --pull"`);
    else if (answer.digest !== imageDigest) return releaseWith(service, container.image, answer);
    return [];
  });
  const applied = releaseServices(tx, { cause: 'update', actor }, releases);
  return { ...applied, warnings: [...warnings, ...applied.warnings] };
}

/** Whether an update that fails could be told from what the service did before, and be undone. */
function isSteady(state: State, service: Service): boolean {
  if (stoppedReason(service) || service.updating || service.job || !service.spec.imageDigest) return false;
  const tasks = state.tasksOf(service.name).filter(isWanted);
  return tasks.length > 0 && tasks.every(({ status }) => status.up && !status.crashes);
}

/** The images that `auto_update` may move a service to, by the last check. Each stands in if those before it failed. */
export function autoUpdateTargets(state: State, service: Service): string[] {
  const { autoUpdate, spec } = service;
  if (!autoUpdate || !followsTag(service) || !isSteady(state, service)) return [];
  const { image } = spec.container;
  const { minor, patch } = state.images.checks.get(fullName(image))?.newer ?? {};
  const tags = new Set({ digest: [], patch: [patch], minor: [minor, patch] }[autoUpdate]);
  const newer = [...tags].flatMap((tag) => (tag ? retagged(image, tag) : []));
  return outdatedImageOf(state, service)?.tagMoved ? [...newer, image] : newer;
}

/** Updates a service, unless that image has been tried before. If the update fails, the service goes back. */
export function autoUpdate(tx: Transaction, name: string, image: string, found: Found): void {
  const { state } = tx;
  const service = state.services.get(name);
  if (!service || !found || found instanceof Error || !autoUpdateTargets(state, service).includes(image)) return;
  noteDigest(state, image, found);
  const before = state.images.autoUpdates.get(name);
  const current = service.spec.container.image;
  if (before?.tried.includes(found.digest) || (image === current && found.digest === service.spec.imageDigest)) return;
  const isSameFile = before?.written === current || before?.movedTo.includes(current);
  const { written, movedTo } = before && isSameFile ? before : { written: current, movedTo: [] };
  state.images.autoUpdates.put({
    service: name,
    written,
    movedTo: [...new Set([...movedTo, image])].slice(-MAX_REMEMBERED),
    tried: [...(before?.tried ?? []), found.digest].slice(-MAX_REMEMBERED),
  });
  releaseServices(tx, { cause: 'automatic update', actor: 'manager' }, [releaseWith(service, image, found)]);
  const after = state.services.get(name);
  const config = { ...service.updateConfig, failureAction: 'rollback' as const };
  if (after?.update) state.services.put({ ...after, update: { ...after.update, config } });
}

/**
 * The newer tag that `auto_update` has moved a service to, if the Compose file still names the tag that it came from. A
 * deploy keeps that tag, or it would start an older program on the newer one's data.
 */
export function autoUpdatedImage(state: State, service: string, written: string): string | undefined {
  const record = state.images.autoUpdates.get(service);
  const image = state.services.get(service)?.spec.container.image ?? state.images.last.get(service)?.image;
  const isKept =
    image !== undefined && image !== written && record?.written === written && record.movedTo.includes(image);
  return isKept ? image : undefined;
}

/** Notes the image that a Compose file names now. From then on, naming the earlier tag again goes back to it. */
export function noteWrittenImage(state: State, service: string, written: string): void {
  const record = state.images.autoUpdates.get(service);
  if (record && record.written !== written) state.images.autoUpdates.put({ ...record, written, movedTo: [] });
}
