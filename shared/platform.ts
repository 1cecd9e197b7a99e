/** uname's and Debian's spellings, and the OCI architecture and variant that each stands for. */
const ALIASES = new Map<string, { arch: string; variant?: string }>([
  ['x86_64', { arch: 'amd64' }],
  ['x86-64', { arch: 'amd64' }],
  ['x64', { arch: 'amd64' }],
  ['aarch64', { arch: 'arm64' }],
  ['armv8l', { arch: 'arm', variant: 'v8' }],
  ['armv7l', { arch: 'arm', variant: 'v7' }],
  ['armhf', { arch: 'arm', variant: 'v7' }],
  ['armv6l', { arch: 'arm', variant: 'v6' }],
  ['armel', { arch: 'arm', variant: 'v6' }],
  ['armv5tel', { arch: 'arm', variant: 'v5' }],
  ['i386', { arch: '386' }],
  ['i686', { arch: '386' }],
  ['ia32', { arch: '386' }],
  ['ppc64el', { arch: 'ppc64le' }],
  ['loongarch64', { arch: 'loong64' }],
]);

export function readArchitecture(spelling: string): { arch: string; variant?: string } {
  const lowered = spelling.toLowerCase();
  return ALIASES.get(lowered) ?? { arch: lowered };
}
