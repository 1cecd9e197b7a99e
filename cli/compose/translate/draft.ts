import type { ContainerSpec, ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import type { BuildSpec } from '../build-spec.ts';
import type { LoadedProject } from '../load.ts';
import { compareText } from '../tree.ts';
import type { Field } from './field.ts';

/** A service on its way to a spec. A row may set a field to `undefined`: such fields are left out in the end. */
export interface Draft {
  stack: string;
  project: Field;
  /** The file's services, those of inactive profiles too. */
  known: ReadonlySet<string>;
  /** The active service that has each `container_name`. */
  containerNames: ReadonlyMap<string, string>;
  service: Field;
  spec: ServiceSpec;
  container: ContainerSpec;
  /** The whole stack's. */
  builds: LocalStack['builds'];
  loaded: LoadedProject;
  /** For a value that was read and still has no effect. */
  warn(field: Field, message: string): void;
}

export type Row = (field: Field, draft: Draft) => void | Promise<void>;

/** Without repeats and in one order, so that reordering a file replaces no task. Nothing, if there are none. */
export function canonical<T>(items: T[], first: (item: T) => string = () => ''): T[] | undefined {
  const keyed = new Map(items.map((item) => [`${first(item)}\0${canonicalJson(item)}`, item]));
  const sorted = [...keyed].sort(([left], [right]) => compareText(left, right));
  return sorted.length > 0 ? sorted.map(([, item]) => item) : undefined;
}

/** A stack as its files have it, with what only this machine can supply. */
export interface LocalStack {
  stack: StackSpec;
  /** The project's folder. */
  directory: string;
  /** For the contents that are yet to be read, and the places to blame. */
  project: Pick<LoadedProject, 'tree' | 'env'>;
  /** By the service's name in the file. */
  builds: Record<string, BuildSpec>;
  /** `--no-build`. */
  noBuild?: boolean;
  warnings: string[];
}
