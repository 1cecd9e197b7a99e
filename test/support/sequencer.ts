import { BaseSequencer } from 'vitest/node';

/** Files that take far longer than their size suggests. */
const LONG =
  /\/(install\.engine|chaos\.engine|e2e\/(self-upgrade|standby|snapshots|commands|daily|kept-images|database|behaviour|homelab)|api\/flood|sim\/(seeds|planted))\.test\.ts$/;

/** In a fresh clone vitest goes by size, and a long file that starts last runs alone. */
export class LongestFirst extends BaseSequencer {
  override async sort(files) {
    const rank = ({ moduleId }) => (LONG.test(moduleId) ? 0 : 1);
    return (await super.sort(files)).sort((a, b) => rank(a) - rank(b));
  }
}
