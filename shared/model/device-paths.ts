const COMMON = /^\/dev\/?$|^\/dev\/((pts|shm|mqueue|hugepages|fd|char|block|cpu)(\/|$)|(tty|vcs[au]?|loop|ram)\d*$)/;

/** Paths that every host has, by the hundred or for a moment. Agents don't list them, and they filter no node. */
export function isCommonDevicePath(path: string): boolean {
  return COMMON.test(path);
}
