import { once } from 'node:events';
import { cpSync, mkdtempSync, rmSync, symlinkSync, utimesSync } from 'node:fs';
import { join } from 'node:path';
import { onTestFinished } from 'vitest';
import { ROOT } from '../../scripts/checkout.ts';
import { terminate } from '../../scripts/process.ts';
import { lab } from './lab.ts';

const PARTS = [
  'agent',
  'cli',
  'examples',
  'manager',
  'scripts',
  'shared',
  'package.json',
  'package-lock.json',
  'tsconfig.json',
];

/** A copy of the checkout for this test, so that it leaves the real one's dist/ and .berth/ alone. */
export function copyCheckout({ isBuilt = true } = {}) {
  const dir = mkdtempSync(join(lab.dir, 'checkout-'));
  onTestFinished(() => rmSync(dir, { recursive: true, force: true }));
  for (const part of PARTS) cpSync(join(ROOT, part), join(dir, part), { recursive: true });
  // An old lock file keeps `npm ci` from emptying the shared folder.
  utimesSync(join(dir, 'package-lock.json'), 0, 0);
  symlinkSync(join(ROOT, 'node_modules'), join(dir, 'node_modules'));
  // Last, so that its stamp is newer than the sources.
  if (isBuilt) cpSync(join(ROOT, 'dist'), join(dir, 'dist'), { recursive: true });
  return dir;
}

/** `npm start` on a lab host. */
export function npmStart(host, cwd, { env = {}, on = lab } = {}) {
  const child = on.spawn(host, ['npm', 'start'], { cwd, env, stdio: ['ignore', 'pipe', 'pipe'] });
  const run = { child, output: '', exitCode: once(child, 'close').then(([code]) => code) };
  for (const stream of [child.stdout, child.stderr]) {
    stream.setEncoding('utf8').on('data', (text) => {
      run.output += text;
    });
  }
  onTestFinished(() => terminate(child, 'SIGTERM'));
  return run;
}
