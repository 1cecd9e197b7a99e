import { buildReleaseIn } from '../../scripts/releases.ts';
import { lab } from './lab.ts';

/** Builds an earlier release, once for each lab, and gives its folder. */
export const buildRelease = (version) => buildReleaseIn(lab.dir, version);
