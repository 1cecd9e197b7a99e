import { describe, expect, test } from 'vitest';
import { checkConflicts } from '../../../cli/install/conflicts.ts';
import { checkSettings, droppedFlags, labelWarnings } from '../../../cli/install/settings.ts';
import { createCa } from '../../../manager/cluster/pki/certificates.ts';
import { writePrivateFile } from '../../../shared/util/fs.ts';
import { tempDir } from '../../manager/running.ts';

const settings = (flags, more = {}) => ({ flags, dataDir: '/var/lib/berth', env: {}, ...more });
const unit = (role, ...rest) => ({ role, text: '', settings: settings(...rest) });

test("a key that is not its certificate's is found before anything is changed", async () => {
  const dir = tempDir();
  const [own, other] = [await createCa(), await createCa()];
  for (const [name, text] of Object.entries({ cert: own.cert, own: own.key, other: other.key }))
    await writePrivateFile(`${dir}/${name}`, text);
  const check = (key) =>
    checkSettings('manager', settings([`--tls-cert=${dir}/cert`, `--tls-key=${dir}/${key}`]), undefined);
  await expect(check('other')).rejects.toThrow('it is not the key of');
  await expect(check('missing')).rejects.toThrow(`--tls-key: ${dir}/missing can't be used`);
  await expect(check('own')).resolves.toBeUndefined();
});

test('a label that is new to a joined node is warned of, and one that is repeated is not', () => {
  const earlier = settings(['--label=zone=a']);
  expect(labelWarnings('n3', earlier, settings(['--label=zone=a', '--name=n3']))).toEqual([]);
  expect(labelWarnings('n3', earlier, settings(['--label=zone=a', '--label=rack=b c']))).toEqual([
    expect.stringMatching(/first joins.*berth node label n3 'rack=b c'$/),
  ]);
});

test('flags that are dropped are named with their values, so that they can be given again', () => {
  const earlier = settings(['--label=zone=a', '--name=w2', '--config=/etc/my berth.yaml']);
  expect(droppedFlags(earlier, settings(['--label=x=y']))).toEqual(['--name=w2', "'--config=/etc/my berth.yaml'"]);
});

describe('a unit that is in the way is refused with the commands that replace it', () => {
  test('`up` takes the flags of both', () => {
    const units = [
      unit('manager', ['--listen=:7000', '--log-level=warn']),
      unit('agent', ['--name=n1', '--log-level=warn']),
    ];
    expect(() => checkConflicts('up', units)).toThrow(`
  sudo systemctl disable --now berth-manager.service berth-agent.service
  sudo rm /etc/systemd/system/berth-manager.service /etc/systemd/system/berth-agent.service
  sudo berth install up --listen=:7000 --log-level=warn --name=n1`);
  });

  test('a manager and an agent each take their own, and the data directory', () => {
    const up = unit('up', ['--listen=:7000', '--name=n1'], {
      dataDir: '/srv/my berth',
      env: { DOCKER_HOST: 'unix:///d' },
    });
    expect(() => checkConflicts('manager', [up])).toThrow(`
  sudo DOCKER_HOST=unix:///d berth install manager '--data-dir=/srv/my berth' --listen=:7000
  sudo DOCKER_HOST=unix:///d berth install agent '--data-dir=/srv/my berth' --name=n1`);
  });

  test("an agent's --advertise is a host, and a manager's an address", () => {
    expect(() => checkConflicts('agent', [unit('up', ['--advertise=nas:7000'])])).toThrow(/agent --advertise=nas$/);
    expect(() => checkConflicts('up', [unit('manager', []), unit('agent', ['--advertise=nas'])])).toThrow(
      /install up$/,
    );
  });

  test('a manager and an agent are not in the way of each other', () => {
    expect(() => checkConflicts('agent', [unit('manager', []), unit('agent', [])])).not.toThrow();
  });
});
