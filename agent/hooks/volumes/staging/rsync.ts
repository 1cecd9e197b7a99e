// The options of every rsync that copies a tree.
import { excludesOf, type Tree } from './trees.ts';

/** Some files were not copied, or vanished. In a tree that is being written to, the next pass mends that. */
const PARTIAL_CODES = [23, 24];

/** What is kept of each file. SELinux labels belong to the host, and `--acls` covers the `system` attributes. */
export const KEEPS = [
  ...['--archive', '--hard-links', '--acls', '--xattrs', '--numeric-ids', '--modify-window=-1'],
  ...['--filter=-x security.selinux', '--filter=-x system.*'],
];

export function rsyncArgs(tree: Tree): string[] {
  const escaped = (name: string): string => (/[*?[]/.test(name) ? name.replace(/[*?[\\]/g, '\\$&') : name);
  const filters = tree.only ? [`+ /${escaped(tree.only)}`, '- *'] : excludesOf(tree).map((pattern) => `- ${pattern}`);
  return [...KEEPS, '--sparse', '--inplace', '--delete-excluded', ...filters.map((rule) => `--filter=${rule}`)];
}

export function isPartial(code: number, complaints: string[]): boolean {
  return PARTIAL_CODES.includes(code) && !complaints.some((line) => /No space left|quota exceeded/.test(line));
}
