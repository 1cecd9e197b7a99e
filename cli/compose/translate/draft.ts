import type { ContainerSpec, ServiceSpec, StackSpec } from '../../../shared/model/spec.ts';
import { canonicalJson } from '../../../shared/util/canonical.ts';
import type { BuildSpec } from '../build-spec.ts';
import type { LoadedProject } from '../load.ts';
import { compareText } from '../tree.ts';
import type { Field } from './field.ts';

/**
 * A service while it is being translated. A row may set a field to `undefined`, which leaves it out of the final spec.
 */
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
  /** The builds of the whole stack, which all its drafts share. */
  builds: LocalStack['builds'];
  loaded: LoadedProject;
  /** Warns about a value that was read but has no effect. */
  warn(field: Field, message: string): void;
}

/** Translates one Compose key: reads `field`, and writes to the draft's spec. */
export type Row = (field: Field, draft: Draft) => void | Promise<void>;

/** Sorts items and drops repeats, so that reordering a file replaces no task. An empty list becomes undefined. */
export function canonical<T>(items: T[], first: (item: T) => string = () => ''): T[] | undefined {
  const keyed = new Map(items.map((item) => [`${first(item)}\0${canonicalJson(item)}`, item]));
  const sorted = [...keyed].sort(([left], [right]) => compareText(left, right));
  return sorted.length > 0 ? sorted.map(([, item]) => item) : undefined;
}

/** A translated stack, with what the deploy still needs from this machine: builds and the project's files. */
export interface LocalStack {
  stack: StackSpec;
  /** The project's folder. */
  directory: string;
  /** Used later to read the contents of secrets and configs, and to point errors at the right line. */
  project: Pick<LoadedProject, 'tree' | 'env'>;
  /** By the service's name in the file. */
  builds: Record<string, BuildSpec>;
  /** `--no-build`. */
  noBuild?: boolean;
  warnings: string[];
}
