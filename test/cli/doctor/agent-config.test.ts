import { writeFileSync } from 'node:fs';
import { join } from 'node:path';
import { beforeEach, expect, test, vi } from 'vitest';
import { findUnits } from '../../../cli/install/systemd.ts';
import type { Role } from '../../../cli/install/unit.ts';
import type { Diagnosis } from '../../../shared/protocol/doctor.ts';
import { berth, isolate } from '../support.ts';

// The machine's own units, kernel and firewall are no part of these tests.
vi.mock('../../../cli/install/systemd.ts');
vi.mock('../../../agent/doctor/host.ts', () => ({ examineHost: async () => [] }));

const [GOOD, BAD] = ['class: small', 'clas: small'];
let dataDir: string;

beforeEach(() => {
  dataDir = isolate();
  vi.mocked(findUnits).mockResolvedValue([]);
});

function fileWith(text: string, name = 'agent.yaml'): string {
  writeFileSync(join(dataDir, name), text);
  return join(dataDir, name);
}

function install(role: Role, config: string, unitDataDir = dataDir): void {
  const settings = { flags: ['--name=pi', `--config=${config}`], dataDir: unitDataDir, env: {} };
  vi.mocked(findUnits).mockResolvedValue([{ role, text: '', settings }]);
}

async function doctor(...flags: string[]) {
  const { code, stdout } = await berth('doctor', '--json', ...flags);
  const { findings }: Diagnosis = JSON.parse(stdout);
  return { code, findings };
}

const passed = { code: 0, findings: [{ node: null, name: 'config file' }] };
const failed = (problem: string) => ({
  code: 1,
  findings: [{ name: 'config file', problem: expect.stringContaining(problem) }],
});

test.each([[[]], [['--local']]])('with no token, doctor %j checks the file that BERTH_CONFIG names', async (flags) => {
  const file = fileWith(BAD);
  vi.stubEnv('BERTH_CONFIG', file);
  expect(await doctor(...flags)).toMatchObject(failed(`${file}:1:1: clas: unknown key`));
  fileWith(GOOD);
  expect(await doctor(...flags)).toEqual(passed);
  vi.stubEnv('BERTH_CONFIG', `${file}.gone`);
  expect(await doctor(...flags)).toMatchObject(failed(`can't read ${file}.gone`));
});

test.each<Role>(['agent', 'up'])(
  'the file of an installed %s is checked, whatever BERTH_CONFIG names',
  async (role) => {
    install(role, fileWith(BAD, 'installed.yaml'));
    expect(await doctor()).toMatchObject(failed('installed.yaml:1:1'));
    vi.stubEnv('BERTH_CONFIG', fileWith(GOOD));
    expect(await doctor()).toMatchObject(failed('installed.yaml:1:1'));
    fileWith(GOOD, 'installed.yaml');
    expect(await doctor()).toEqual(passed);
  },
);

test("nothing is said if no config file is named for this data directory's agent", async () => {
  install('agent', fileWith(BAD), join(dataDir, 'other'));
  expect(await doctor()).toEqual({ code: 0, findings: [] });
});
