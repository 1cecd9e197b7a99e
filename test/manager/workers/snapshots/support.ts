import { isOnPath } from '../../../../scripts/packages.ts';

/** `npm run test:unit` installs no programs, so it may have to go without restic. CI may not. */
export const LACKS_RESTIC = !process.env.CI && !isOnPath('restic');
