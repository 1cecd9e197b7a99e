import { InputError } from '../util/errors.ts';
import type { Platform } from './node.ts';

/** uname's and Debian's spellings, and the OCI architecture and variant that each stands for. */
const ALIASES = new Map<string, { arch: string; variant?: string }>([
  ['x86_64', { arch: 'amd64' }],
  ['x86-64', { arch: 'amd64' }],
  ['x64', { arch: 'amd64' }],
  ['aarch64', { arch: 'arm64' }],
  ['armv7', { arch: 'arm', variant: 'v7' }],
  ['armv6', { arch: 'arm', variant: 'v6' }],
  ['armv5tejl', { arch: 'arm', variant: 'v5' }],
  ['armv8l', { arch: 'arm', variant: 'v8' }],
  ['armv7l', { arch: 'arm', variant: 'v7' }],
  ['armhf', { arch: 'arm', variant: 'v7' }],
  ['armv6l', { arch: 'arm', variant: 'v6' }],
  ['armel', { arch: 'arm', variant: 'v6' }],
  ['armv5tel', { arch: 'arm', variant: 'v5' }],
  ['i386', { arch: '386' }],
  ['i586', { arch: '386' }],
  ['x86', { arch: '386' }],
  ['i686', { arch: '386' }],
  ['ia32', { arch: '386' }],
  ['ppc64el', { arch: 'ppc64le' }],
  ['loongarch64', { arch: 'loong64' }],
]);

export function readArchitecture(spelling: string): { arch: string; variant?: string } {
  const lowered = spelling.toLowerCase();
  return ALIASES.get(lowered) ?? { arch: lowered };
}

/** The platform that an image is built for. A field that is left out matches anything. */
export interface ImagePlatform {
  os: string;
  arch?: string;
  variant?: string;
}

export const ARCHITECTURES = ['amd64', 'arm64', 'arm', '386', 'ppc64le', 's390x', 'riscv64', 'loong64', 'mips64le'];

/** Respells a platform as OCI does, such as `amd64` for `x86_64`. */
export function normalPlatform({ os, arch, variant }: ImagePlatform): ImagePlatform {
  return {
    os: os.toLowerCase(),
    ...(arch && readArchitecture(arch)),
    ...(variant && { variant: variant.toLowerCase().replace(/^(?=\d)/, 'v') }),
  };
}

export function formatPlatform({ os, arch, variant }: ImagePlatform): string {
  return [os, arch, variant].filter(Boolean).join('/');
}

/** Reads `OS[/ARCH[/VARIANT]]`. An architecture alone is Linux's, as it is to Docker. */
export function parsePlatform(text: string): ImagePlatform {
  const [, os, arch, variant] = /^([\w.-]+)(?:\/([\w.-]+)(?:\/([\w.-]+))?)?$/.exec(text.trim()) ?? [];
  if (!os) throw new InputError(`"${text}" is not a platform; write it like linux/amd64 or linux/arm/v7`);
  const archAlone = !arch && ARCHITECTURES.includes(readArchitecture(os).arch);
  return normalPlatform(archAlone ? { os: 'linux', arch: os } : { os, arch, variant });
}

export function runsOn(image: ImagePlatform, node: Platform): boolean {
  const [built, host] = [normalPlatform(image), normalPlatform(node)];
  if (built.os !== host.os) return false;
  if (built.arch === undefined) return true;
  if (built.arch !== host.arch) return false;
  // A missing or unreadable variant gives NaN, so the comparison below lets it pass.
  const generation = ({ variant }: ImagePlatform): number => Number.parseInt(variant?.slice(1) ?? '', 10);
  return built.arch !== 'arm' || !(generation(built) > generation(host));
}
