import type { Budget } from './limits.ts';

export type Variables = ReadonlyMap<string, string>;

/** What reading a file depends on. Included and extended files get their own `dir`, included ones their own `env`. */
export interface Context {
  /** Messages name files relative to this. */
  cwd: string;
  /** Relative paths in the file start here. */
  dir: string;
  env: Variables;
  budget: Budget;
  warnings: Set<string>;
}
