// The content of secrets and configs, which is stored by version, and the named objects that `berth secret` and `berth
// config` manage.

import type { ObjectChange, ObjectView } from '../../../shared/api/secrets.ts';
import { contentKey, type ObjectKind } from '../../../shared/model/secrets.ts';
import { Refusal } from '../../../shared/util/errors.ts';
import { didYouMean } from '../../../shared/util/suggest.ts';
import { holdsRoom, isWanted } from '../state/queries.ts';
import { type NamedObject, type Piece, pieceKey } from '../state/secrets.ts';
import type { State } from '../state/state.ts';
import type { Transaction } from '../state/transaction.ts';

export interface ObjectId {
  kind: ObjectKind;
  name: string;
}

/** One version's content, encrypted and cut into pieces. */
export interface Sealed {
  version: string;
  pieces: Piece[];
}

/** Stores a version's content, unless it is there already. The change hook deletes it once nothing refers to it. */
export function keepVersion(state: State, pieces: Piece[]): void {
  const { piece: table } = state.files.tables;
  for (const piece of pieces) if (!table.get(pieceKey(piece))) table.put(piece);
}

/**
 * Refuses a deploy that refers to a version which is no longer stored. An external object's version is looked up before
 * the command runs, and may have been replaced in between.
 */
export function checkVersionsExist({ state }: Transaction, stack: string): string[] {
  for (const service of state.servicesByStack.of(stack).values()) {
    for (const { kind, name, version } of service.spec.container.files ?? []) {
      if (version !== undefined && !state.files.piecesOf(version))
        throw new Refusal('conflict', `the ${kind} ${name} was replaced or removed just now; deploy again`);
    }
  }
  return [];
}

type Uses = Map<string, { service: string; version: string | undefined }[]>;

/** The services that use each named object, by `contentKey`. A task that an update has not reached yet counts too. */
function usesIn(state: State): Uses {
  const uses: Uses = new Map();
  for (const spec of state.specs.values()) {
    const { service } = spec;
    const external = spec.container.files?.filter((file) => file.external) ?? [];
    if (external.length === 0) continue;
    const isLive =
      state.services.get(service)?.spec === spec ||
      state.tasksOf(service).some((task) => task.spec === spec && isWanted(task) && holdsRoom(task));
    for (const file of isLive ? external : []) {
      const users = uses.get(contentKey(file)) ?? [];
      users.push({ service, version: file.version });
      uses.set(contentKey(file), users);
    }
  }
  return uses;
}

function viewOf(object: NamedObject, uses: Uses): ObjectView {
  const { kind, name, version } = object;
  const users = uses.get(contentKey(object)) ?? [];
  const names = (list: typeof users): string[] => [...new Set(list.map(({ service }) => service))].sort();
  return {
    kind,
    name,
    version,
    createdAt: new Date(object.createdAtMs).toISOString(),
    updatedAt: new Date(object.updatedAtMs).toISOString(),
    usedBy: names(users),
    outdated: names(users.filter((user) => user.version !== version)),
  };
}

export function objectViews(state: State, kind: ObjectKind): ObjectView[] {
  const uses = usesIn(state);
  return [...state.files.tables.object.values()]
    .filter((object) => object.kind === kind)
    .sort((a, b) => (a.name < b.name ? -1 : 1))
    .map((object) => viewOf(object, uses));
}

/** The message for an object that doesn't exist, with what may have been meant. */
export function describeMissing(state: State, { kind, name }: ObjectId): string {
  const other = kind === 'secret' ? 'config' : 'secret';
  if (state.files.object(other, name)) return `there is no ${kind} ${name}, only a ${other} of that name`;
  const names = [...state.files.tables.object.values()].flatMap((object) => (object.kind === kind ? object.name : []));
  return `there is no ${kind} ${name}${didYouMean(name, names)}`;
}

/** Creates or updates a named object. Services keep the version that they have until they are deployed again. */
export function putObject(tx: Transaction, { kind, name }: ObjectId, sealed: Sealed, actor: string): ObjectChange {
  const { state, nowMs } = tx;
  const { version, pieces } = sealed;
  const before = state.files.object(kind, name);
  if (before?.version === version) return { ...viewOf(before, usesIn(state)), action: 'unchanged' };
  keepVersion(state, pieces);
  const createdAtMs = before?.createdAtMs ?? nowMs;
  const object = state.files.tables.object.put({ kind, name, version, createdAtMs, updatedAtMs: nowMs });
  const what = before ? 'updated' : 'created';
  tx.emit({ type: `${kind}.${what}`, message: `the ${kind} ${name} was ${what}`, actor });
  return { ...viewOf(object, usesIn(state)), action: before ? 'update' : 'create' };
}

export function removeObject(tx: Transaction, id: ObjectId, actor: string): ObjectView {
  const { state } = tx;
  const { kind, name } = id;
  const object = state.files.object(kind, name);
  if (!object) throw new Refusal('not-found', describeMissing(state, id));
  const view = viewOf(object, usesIn(state));
  if (view.usedBy.length > 0) {
    const users = view.usedBy.join(', ');
    throw new Refusal('conflict', `the ${kind} ${name} is used by ${users}; deploy without it, or remove the stack`);
  }
  state.files.tables.object.delete(`${kind}/${name}`);
  tx.emit({ type: `${kind}.removed`, message: `the ${kind} ${name} was removed`, actor });
  return view;
}
