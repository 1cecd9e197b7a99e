import { spawn } from 'node:child_process';
import { once } from 'node:events';
import { mkdirSync, mkdtempSync, readFileSync, rmSync, writeFileSync } from 'node:fs';
import { tmpdir } from 'node:os';
import { join } from 'node:path';
import { beforeAll, expect, test } from 'vitest';
import { berthCommand } from '../../../scripts/checkout.ts';
import { isOnPath } from '../../../scripts/packages.ts';
import { untilPasses } from '../../support/eventually.ts';
import { berth, sharedManager } from '../support.ts';
import { DEMO } from './support.ts';

// Keys are typed into each real shell, on a terminal. Its `berth` is the built one for completions, and otherwise
// writes down its arguments.

const TYPED = [
  ['berth rollb\tdemo_w\t--deta\t', 'rollback|demo_web|--detach|'],
  ['berth scale demo_w\t3 --cluster=lo\t', 'scale|demo_web=3|--cluster=local|'],
  ['berth deploy -f my\t--env-file=oth\t', 'deploy|-f|my file.yaml|--env-file=other.env|'],
];

let home: string;
let env: NodeJS.ProcessEnv;

beforeAll(async () => {
  const manager = await sharedManager();
  await manager.call('PUT', '/v1/stacks/demo', DEMO);
  home = mkdtempSync(join(tmpdir(), 'berth-shells-'));
  env = { HOME: home, PATH: `${home}/bin:${process.env.PATH}`, TERM: 'vt100', BERTH_DATA_DIR: manager.dataDir };
  // Where its own folder of generated completions is missing, fish starts a scan of every manual page.
  for (const folder of [
    'bin',
    'zsh',
    '.config/fish/completions',
    '.local/share/fish/generated_completions',
    '.cache/fish/generated_completions',
  ])
    mkdirSync(join(home, folder), { recursive: true });
  const real = berthCommand([])
    .map((word) => `'${word}'`)
    .join(' ');
  const files = {
    'bin/berth': `#!/bin/sh\n[ "$1" = completion ] && exec ${real} "$@"\n{ printf '%s|' "$@"; echo; } >>"$CALLS"`,
    'my file.yaml': '',
    'other.env': '',
    bashrc: `${(await berth('completion', 'bash')).stdout}\nPS1='ready> '`,
    'zsh/_berth': (await berth('completion', 'zsh')).stdout,
    '.zshrc': "fpath=(~/zsh $fpath); autoload -U compinit; compinit -u -D; PS1='ready> '",
    '.config/fish/completions/berth.fish': (await berth('completion', 'fish')).stdout,
    '.config/fish/config.fish': "set fish_autosuggestion_enabled 0; function fish_prompt; echo 'ready> '; end",
  };
  for (const [name, text] of Object.entries(files)) writeFileSync(join(home, name), `${text}\n`, { mode: 0o755 });
  return async () => {
    await manager.stop();
    rmSync(home, { recursive: true });
  };
}, 60_000);

test.concurrent.for([
  ['bash', 'bash --rcfile bashrc'],
  ['zsh', 'zsh --no-globalrcs'],
  ['fish', 'fish'],
])(
  '%s completes commands, flags, live names and paths',
  { timeout: 90_000 },
  async ([name, command], { onTestFinished, skip }) => {
    skip(!process.env.CI && !isOnPath(name), `${name} is not installed`);
    const calls = join(home, `${name}.calls`);
    writeFileSync(calls, '');
    const shell = spawn('script', ['-qec', command, '/dev/null'], { cwd: home, env: { ...env, CALLS: calls } });
    const closed = once(shell, 'close');
    onTestFinished(() => shell.kill('SIGKILL') && closed);
    let screen = '';
    shell.stdout.setEncoding('utf8').on('data', (text) => (screen += text));
    await untilPasses(() => expect(screen).toContain('ready>'), { timeoutMs: 20_000 });
    shell.stdin.write(`${TYPED.map(([keys]) => `${keys}\r`).join('')}exit\r`);
    await closed;
    expect(readFileSync(calls, 'utf8').trim().split('\n'), screen).toEqual(TYPED.map(([, args]) => args));
  },
);
