const COMMON = /^\/dev\/?$|^\/dev\/((pts|shm|mqueue|hugepages|fd|char|block|cpu)(\/|$)|(tty|vcs[au]?|loop|ram)\d*$)/;

/**
 * Whether every host has this path under /dev, such as /dev/tty1. Agents don't list these, and no filter checks them.
 */
export function isCommonDevicePath(path: string): boolean {
  return COMMON.test(path);
}
