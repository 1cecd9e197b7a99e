import { type Browser, chromium } from 'playwright-core';
import { findOnPath } from '../packages.ts';

/** Left to itself Chromium calls Google. With these it looks up no name but this machine's. */
const QUIET = [
  '--disable-gpu',
  '--disable-quic',
  '--no-first-run',
  '--disable-background-networking',
  '--disable-component-update',
  '--disable-sync',
  '--host-resolver-rules=MAP *.test 127.0.0.1, MAP * ~NOTFOUND, EXCLUDE 127.0.0.1, EXCLUDE localhost',
];

export function launchBrowser(): Promise<Browser> {
  const executablePath = findOnPath('chromium');
  if (!executablePath) throw new Error('this needs chromium on PATH');
  return chromium.launch({ executablePath, args: QUIET });
}
