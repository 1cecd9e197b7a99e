// Makes docs/dashboard.png: npm run build && node dist/scripts/dashboard/screenshot.js
import { join } from 'node:path';
import { ROOT } from '../checkout.ts';
import { launchBrowser } from './browser.ts';
import { setUpHomelab } from './homelab.ts';
import { Stage } from './stage.ts';

const [stage, browser] = await Promise.all([Stage.open(), launchBrowser()]);
try {
  await setUpHomelab(stage);
  const page = await browser.newPage({ viewport: { width: 1280, height: 852 }, colorScheme: 'dark' });
  await page.goto(await stage.relay());
  await page.getByRole('article', { name: 'forge' }).getByText('18 used').waitFor();
  await page.getByText('starting').first().waitFor({ state: 'detached' });
  await page.screenshot({ path: join(ROOT, 'docs/dashboard.png') });
} finally {
  await browser.close();
  await stage.close();
}
