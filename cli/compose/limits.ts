import type { Node } from './tree.ts';

const MIB = 1024 * 1024;

/** The largest real files are near 50 KiB and 3,000 values. docs/compose.md states these. */
export const LIMITS = {
  fileBytes: MIB,
  /** Of mappings and lists, and of variables inside defaults. */
  nesting: 64,
  includeDepth: 16,
  extendsDepth: 32,
  /** Over the whole project, after aliases, `extends`, `include`, env files and port ranges are expanded. */
  values: 250_000,
  /** Over the whole project: the files read, and the text that aliases and variables repeat. */
  textBytes: 32 * MIB,
} as const;

/** Merging walks values again without keeping them, so it may do so several times over. */
export const WALK_COST = 1 / 16;

/** What one project may still expand to: a few lines can otherwise ask for gigabytes. */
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

  /** Pays for one more copy of `copied`. */
  spendCopy(blamed: Node, copied: Node): void {
    this.spend(blamed, 1, copied.text.length);
    for (const item of copied.items) this.spendCopy(blamed, item);
    for (const [key, value] of copied.entries) {
      this.spend(blamed, 0, key.length);
      this.spendCopy(blamed, value);
    }
  }

  /** Pays for the time that one more pass over `walked` takes. */
  spendWalk(blamed: Node, walked: Node): void {
    this.spend(blamed, WALK_COST);
    for (const item of walked.items) this.spendWalk(blamed, item);
    for (const [, value] of walked.entries) this.spendWalk(blamed, value);
  }
}
