// Preloaded into a daemon. It lists each module that the process loads, and what else would cost memory, in $WITNESS.
import { appendFileSync } from 'node:fs';
import { createRequire, register } from 'node:module';
import { getHeapSpaceStatistics } from 'node:v8';
import { isMainThread } from 'node:worker_threads';

const note = (line) => appendFileSync(process.env.WITNESS, `${line}\n`);

export function load(url, context, next) {
  note(url);
  return next(url, context);
}

function watch(holder, name) {
  const noted =
    (trap) =>
    (...args) => {
      note(`uses ${name}`);
      return Reflect[trap](...args);
    };
  holder[name] = new Proxy(holder[name], { apply: noted('apply'), construct: noted('construct') });
}

if (isMainThread) {
  register(import.meta.url);
  watch(Intl, 'DateTimeFormat');
  watch(Intl, 'Collator');
  watch(String.prototype, 'localeCompare');
  process.on('exit', () => {
    for (const path of Object.keys(createRequire(import.meta.url).cache)) note(path);
    if (process.moduleLoadList.some((name) => name.includes('undici'))) note('uses fetch');
    const { space_size: bytes } = getHeapSpaceStatistics().find((space) => space.space_name === 'new_space');
    if (bytes > 8 * 1024 ** 2) note('uses a large new space');
  });
}
