import { join } from 'node:path';
import { cached } from './cache.ts';
import { UnpackedPackages } from './debian.ts';
import type { Command } from './process.ts';

/** One member of an etcd for tests. */
export interface EtcdMember {
  name: string;
  host: string;
  clientPort: number;
  peerPort: number;
}

/** `scheme` is that of the clients' port. */
export function etcdCommand(member: EtcdMember, all: EtcdMember[], dataDir: string, scheme = 'http'): Command {
  const peerUrl = ({ host, peerPort }: EtcdMember): string => `http://${host}:${peerPort}`;
  const clientUrl = `${scheme}://${member.host}:${member.clientPort}`;
  return [
    'etcd',
    ...['--name', member.name, '--data-dir', dataDir, '--logger', 'zap', '--log-level', 'error'],
    ...['--listen-client-urls', clientUrl, '--advertise-client-urls', clientUrl],
    ...['--listen-peer-urls', peerUrl(member), '--initial-advertise-peer-urls', peerUrl(member)],
    ...['--initial-cluster', all.map((each) => `${each.name}=${peerUrl(each)}`).join()],
  ];
}

/** The etcd of Debian's next release, which checks users more strictly than older ones. */
export async function newerEtcd(): Promise<string> {
  const dir = await cached('etcd-forky', ['scripts/etcd.ts', 'scripts/debian.ts'], (target) =>
    UnpackedPackages.with('forky', ['etcd-server'], async (tree) => {
      await tree.copy('etcd', ['usr/bin'], target);
    }),
  );
  return join(dir, 'etcd');
}
