import { resolve } from 'node:path';
import { Option } from 'commander';
import type { ManagerOptions } from '../../manager/index.ts';
import { InputError } from '../../shared/util/errors.ts';
import { nonEmpty } from '../flags.ts';

export interface CertificateFlags {
  tlsCert?: string;
  tlsKey?: string;
}

export function certificateOptions(): Option[] {
  return [
    new Option('--tls-cert <file>', 'a certificate and its chain, in PEM, for browsers that come by one of its names'),
    new Option('--tls-key <file>', "that certificate's key"),
  ].map((option) => option.argParser(nonEmpty));
}

export function certificateSettings({ tlsCert, tlsKey }: CertificateFlags): ManagerOptions['certificate'] {
  if (tlsCert === undefined && tlsKey === undefined) return undefined;
  if (tlsCert === undefined || tlsKey === undefined) throw new InputError('give both --tls-cert and --tls-key');
  return { certFile: resolve(tlsCert), keyFile: resolve(tlsKey) };
}
