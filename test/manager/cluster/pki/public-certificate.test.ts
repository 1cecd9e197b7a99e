import { existsSync, readFileSync, writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { createCa, issueServerCert } from '../../../../manager/cluster/pki/certificates.ts';
import { InputError } from '../../../../shared/util/errors.ts';
import { eventually } from '../../../support/eventually.ts';
import { fetchFrom } from '../../../support/https.ts';
import { quiet, runManager, tempDir } from '../../running.ts';

const NAME = 'berth.example.test';

async function issue(dir = tempDir()) {
  const ca = await createCa();
  const { key, cert } = await issueServerCert(ca, [NAME, 'berth-manager']);
  const certificate = { certFile: join(dir, 'cert.pem'), keyFile: join(dir, 'key.pem') };
  return { ca: ca.cert, key, cert, dir, certificate };
}

function save({ certFile, keyFile }, { cert, key }) {
  writeFileSync(certFile, cert);
  writeFileSync(keyFile, key);
}

test("a client that asks for the certificate's name gets it, and all others get the cluster's own", async () => {
  const real = await issue();
  // As Windows saves them.
  save(real.certificate, {
    cert: `\ufeff${real.cert.replaceAll('\n', '\r\n')}`,
    key: `\ufeff${real.key.replaceAll('\n', '\r\n')}`,
  });
  const manager = await runManager({ certificate: real.certificate });
  const own = readFileSync(join(manager.dataDir, 'manager/ca.crt'));
  expect(await fetchFrom(manager, '/health', { servername: NAME, ca: real.ca })).toMatchObject({ status: 200 });
  expect(await fetchFrom(manager, '/health', { servername: 'localhost', ca: own })).toMatchObject({ status: 200 });
  expect(await fetchFrom(manager, '/health', { ca: own })).toMatchObject({ status: 200 });
  expect(await manager.admin.call('GET', '/v1/nodes')).toEqual([]);
});

test('a renewed certificate is served with no restart, and half of one is not', async () => {
  const [first, second] = [await issue(), await issue()];
  const { certificate } = first;
  save(certificate, first);
  const warnings = [];
  const manager = await runManager({ certificate, log: { ...quiet, warn: (_, text) => warnings.push(text) } });
  const trusting = ({ ca }) => fetchFrom(manager, '/health', { servername: NAME, ca });

  save(certificate, { cert: second.cert, key: first.key });
  await eventually(async () => (await trusting(first)) && warnings.length > 0);
  expect(await trusting(first)).toMatchObject({ status: 200 });
  expect(warnings).toEqual([expect.stringContaining('the earlier certificate stays: --tls-key')]);
  save(certificate, second);
  expect(await eventually(() => trusting(second))).toMatchObject({ status: 200 });
});

test('files that are no certificate and its key are named, and no cluster is made', async () => {
  const [real, other] = [await issue(), await issue()];
  const { certificate } = real;
  for (const [content, culprit] of [
    [{ cert: real.key, key: real.key }, `--tls-cert: ${certificate.certFile}`],
    [{ cert: real.cert, key: real.cert }, `--tls-key: ${certificate.keyFile}`],
    [{ cert: real.cert, key: other.key }, `it is not the key of ${certificate.certFile}`],
  ]) {
    save(certificate, content);
    const dataDir = join(real.dir, 'data');
    const error = await runManager({ certificate, dataDir }).catch((thrown) => thrown);
    expect(error).toBeInstanceOf(InputError);
    expect(error.message).toContain(culprit);
    expect(existsSync(dataDir)).toBe(false);
  }
});
