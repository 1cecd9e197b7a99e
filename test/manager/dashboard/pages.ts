import type { Browser } from 'playwright-core';
import { afterAll, beforeAll, expect, onTestFinished } from 'vitest';
import { launchBrowser } from '../../../scripts/dashboard/browser.ts';
import { Stage } from '../../../scripts/dashboard/stage.ts';
import { untilPasses } from '../../support/eventually.ts';

/** Gives what opens a page in a profile of its own. A test fails if its page throws, breaks its policy or leaves its origin. */
export function sharedBrowser() {
  let browser: Browser;
  beforeAll(async () => {
    browser = await launchBrowser();
  });
  afterAll(() => browser?.close());
  return async (url, { mayBeRefused = false, ...options } = {}) => {
    const context = await browser.newContext(options);
    const page = await context.newPage();
    const faults = [];
    const origins = new Set();
    page.on('pageerror', (error) => faults.push(error.message));
    page.on('dialog', (dialog) => faults.push(dialog.message()));
    page.on(
      'console',
      (message) => /Content.Security.Policy|Trusted/i.test(message.text()) && faults.push(message.text()),
    );
    page.on('request', (request) => request.url().startsWith('file:') || origins.add(new URL(request.url()).origin));
    onTestFinished(async () => {
      await context.close();
      if (!mayBeRefused) expect([faults, origins.size]).toEqual([[], 1]);
    });
    await page.goto(url);
    return page;
  };
}

export function reads(locator, expected) {
  return untilPasses(async () => expect((await locator.innerText()).replaceAll(/\s+/g, ' ')).toMatch(expected), {
    intervalMs: 50,
  });
}

export function visit(page, hash) {
  return page.goto(page.url().replace(/#.*/, '') + hash);
}

export const button = (within, name) => within.getByRole('button', { name, exact: true });

/** Presses an action's button, and gives its dialog. */
export async function begin(page, name) {
  await button(page, name).click();
  return page.getByRole('dialog');
}

export async function confirm(dialog) {
  await dialog.locator('[type=submit]').click();
  await dialog.waitFor({ state: 'detached' });
}

/** A manager for one test, with a stand-in for each of the named nodes. */
export async function stageOf(names, settings = {}) {
  const stage = await Stage.open(settings);
  onTestFinished(() => stage.close());
  const fingerprint = { cpus: 4, memoryBytes: 8 * 1024 ** 3, platform: { os: 'linux', arch: 'amd64' } };
  await stage.join(names.map((name) => ({ name, fingerprint })));
  return stage;
}

/** Opens a page of the stage's dashboard as `berth ui` serves it. `open` is from `sharedBrowser`. */
export async function pageOf(open, stage, hash, options = {}) {
  const page = await open(await stage.relay(), options);
  await page.getByText('live', { exact: true }).waitFor();
  await visit(page, hash);
  return page;
}

export const toast = (page) => page.locator('.toast');

export const on = (node) => ({ constraints: [`node.hostname == ${node}`] });
