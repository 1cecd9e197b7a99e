import type { Node } from './tree.ts';

const MIB = 1024 * 1024;

/** The manual states these limits. The largest real files have about 50 KiB and 3,000 values. */
export const LIMITS = {
  fileBytes: MIB,
  /** The depth of mappings and lists, and of variables inside defaults. */
  nesting: 64,
  includeDepth: 16,
  extendsDepth: 32,
  /** Over the whole project, after aliases, `extends`, `include`, env files and port ranges are expanded. */
  values: 250_000,
  /** Over the whole project: the files read, and the text that aliases and variables repeat. */
  textBytes: 32 * MIB,
} as const;

/**
 * What one pass over a value costs, as a share of a stored value. Merging walks values several times without keeping
 * them.
 */
export const WALK_COST = 1 / 16;

/**
 * Counts what a project expands to, and fails at the limits. Without it, a few lines of aliases could ask for
 * gigabytes.
 */
export class Budget {
  #values: number = LIMITS.values;
  #textBytes: number = LIMITS.textBytes;

  spend(blamed: Node, values: number, textBytes = 0): void {
    this.#values -= values;
    this.#textBytes -= textBytes;
    if (this.#values < 0) blamed.fail(`the project expands to more than the limit of ${LIMITS.values} values`);
    if (this.#textBytes < 0) {
      blamed.fail(`the project expands to more than the limit of ${LIMITS.textBytes / MIB} MiB of text`);
    }
  }

  /** Charges for one more copy of `copied`. */
  spendCopy(blamed: Node, copied: Node): void {
    this.spend(blamed, 1, copied.text.length);
    for (const item of copied.items) this.spendCopy(blamed, item);
    for (const [key, value] of copied.entries) {
      this.spend(blamed, 0, key.length);
      this.spendCopy(blamed, value);
    }
  }

  /** Charges for one more pass over `walked`. */
  spendWalk(blamed: Node, walked: Node): void {
    this.spend(blamed, WALK_COST);
    for (const item of walked.items) this.spendWalk(blamed, item);
    for (const [, value] of walked.entries) this.spendWalk(blamed, value);
  }
}
