import { FILE_LIMITS, type FileContents, sizeOf, type Tree } from '../../../shared/model/secrets.ts';
import { formatBytes } from '../../../shared/util/quantity.ts';
import { displayPath } from '../../compose/read/text.ts';
import { type Node, quote } from '../../compose/tree.ts';
import { shortList } from '../../output/text.ts';
import { type ReadTree, Unsendable } from './read-tree.ts';

/** The files that are sent with a stack, kept within the limits for one stack, and the warnings about them. */
export class Attachments {
  readonly contents: FileContents = {};
  readonly warnings: string[] = [];
  private sizeBytes = 0;
  private entries = 0;

  /** Adds all the trees, or none of them if they would exceed a limit. */
  add(trees: ReadonlyMap<string, Tree>): void {
    const added = [...trees].filter(([key]) => !(key in this.contents));
    const entries = added.flatMap(([, tree]) => tree);
    const [sizeBytes, count] = [this.sizeBytes + sizeOf(entries), this.entries + entries.length];
    const { stackBytes, stackEntries } = FILE_LIMITS;
    if (sizeBytes > stackBytes || count > stackEntries) {
      const limit = sizeBytes > stackBytes ? formatBytes(stackBytes) : `${stackEntries} files and folders`;
      throw new Unsendable(`it takes what the stack sends along past the limit of ${limit}`);
    }
    Object.assign(this.contents, Object.fromEntries(added));
    [this.sizeBytes, this.entries] = [sizeBytes, count];
  }

  warn(at: Node, message: string): void {
    this.warnings.push(at.describe(message));
  }

  warnOfLinks(source: Node, { strayLinks }: ReadTree): void {
    if (strayLinks.length === 0) return;
    const links = shortList(strayLinks.map(quote));
    this.warn(source, `links lead out of ${shownPath(source)}, and what they lead to is not sent: ${links}`);
  }
}

/** How messages name a path. One that came from a variable isn't shown, because the value may be secret. */
export function shownPath(source: Node): string {
  return source.origin.interpolated ? 'the path (set by a variable)' : displayPath(source.text, process.cwd());
}
