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
