// Preloaded with `node --import`. The process's calendar is ahead by the milliseconds in the file CHAOS_CLOCK_FILE,
// which may change while it runs. The machine's clock, and timers, are left alone.
import { readFileSync } from 'node:fs';

const machineNow = Date.now;
let aheadMs = 0;

function look(): void {
  aheadMs = Number(readFileSync(process.env.CHAOS_CLOCK_FILE ?? '', 'utf8'));
}

look();
setInterval(look, 250).unref();
Date.now = () => machineNow() + aheadMs;
globalThis.Date = new Proxy(Date, {
  construct: (real, given, subclass) => Reflect.construct(real, given.length === 0 ? [Date.now()] : given, subclass),
});
