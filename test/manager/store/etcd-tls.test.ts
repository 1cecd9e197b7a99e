// These need no Docker, and are unit tests so that they also run on the newest Node, which is stricter about TLS.
import { once } from 'node:events';
import { writeFileSync } from 'node:fs';
import { connect, createServer } from 'node:net';
import { join } from 'node:path';
import { pipeline } from 'node:stream';
import { expect, onTestFinished, test, vi } from 'vitest';
import { etcdSettings } from '../../../cli/daemon/store-flags.ts';
import { createCa, issueServerCert } from '../../../manager/cluster/pki/certificates.ts';
import { examineEtcd } from '../../../manager/store/etcd/quota.ts';
import { isOnPath } from '../../../scripts/packages.ts';
import { connectTo, startEtcd } from '../../support/etcd.ts';
import { tempDir } from '../running.ts';

// Without root, `npm test` installs no etcd.
test.runIf(process.env.CI || isOnPath('etcd'))(
  "a user reaches etcd over TLS by its address, under one of the host's CAs, but not by another address",
  async () => {
    const dir = tempDir();
    const ca = await createCa();
    const files = { ...(await issueServerCert(ca, ['127.0.0.1'])), ca: ca.cert, password: 'right' };
    for (const [name, text] of Object.entries(files)) writeFileSync(join(dir, name), text);
    const flags = ['--cert-file', join(dir, 'cert'), '--key-file', join(dir, 'key'), '--bcrypt-cost', '4'];
    const server = await startEtcd({ flags, tls: { ca: Buffer.from(ca.cert) } });
    await connectTo(server.options()).ask(async (client) => {
      await client.role('root').create();
      await (await client.user('root').create('right')).addRole('root');
      await client.auth.authEnable();
    });
    const relay = createServer((socket) =>
      pipeline(socket, connect(server.members[0].clientPort, '127.0.0.1'), socket, () => undefined),
    );
    await once(relay.listen(0, '127.0.0.2'), 'listening');
    onTestFinished(() => relay.close());
    const at = async (endpoint) =>
      connectTo(
        await etcdSettings({ store: `etcds://${endpoint}`, etcdUser: 'root', etcdPasswordFile: join(dir, 'password') }),
      );

    await expect((await at(server.endpoints[0])).get('x')).rejects.toThrow(/certificate/);
    vi.stubEnv('SSL_CERT_FILE', join(dir, 'ca'));
    onTestFinished(() => vi.unstubAllEnvs());
    const etcd = await at(server.endpoints[0]);
    expect(await etcd.get('x')).toBeUndefined();
    expect(await examineEtcd(etcd)).toEqual([{ name: 'etcd compaction' }, { name: 'etcd quota' }]);
    await expect((await at(`127.0.0.2:${relay.address().port}`)).get('x')).rejects.toThrow(/certificate/);
  },
);
