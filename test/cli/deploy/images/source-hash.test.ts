import { mkdirSync, writeFileSync } from 'node:fs';
import { dirname, join } from 'node:path';
import { expect, test } from 'vitest';
import { sourceHashOf } from '../../../../cli/deploy/images/source-hash.ts';
import { scratch } from '../../support.ts';

/** In a new folder each time, as on another machine. */
function hashOf(files, build = {}, otherBuilds = []) {
  const context = scratch();
  for (const [name, text] of Object.entries(files)) {
    mkdirSync(dirname(join(context, name)), { recursive: true });
    writeFileSync(join(context, name), text);
  }
  return sourceHashOf(
    { build: { context, args: {}, options: [], ...build }, platforms: [], contexts: {} },
    otherBuilds,
  );
}

test.each([
  ['COPY init/a.sql /', 'init/a.sql', true],
  ['COPY init/a.sql /', 'compose.yaml', false],
  ['copy --chown=1 other \\\n# why\n  init /', 'init/a.sql', true],
  ['ADD init/*.sql /', 'init/new.sql', true],
  ['ADD init/*.sql /', 'compose.yaml', false],
  ['COPY ["init/a.sql", "/"]', 'init/a.sql', true],
  ['COPY $DIR/a.sql /', 'init/a.sql', true],
  ['COPY --from=base init /', 'init/a.sql', false],
  ['RUN --mount=target=/src make', 'init/a.sql', true],
  ['RUN --mount=type=cache,target=/c make', 'init/a.sql', false],
  ['COPY init /', '.dockerignore', true],
  ['RUN make', 'Dockerfile', true],
])('with %j, an edit of %s changes the hash: %s', (line, edited, changes) => {
  const files = { Dockerfile: `FROM pg\n${line}\n`, 'init/a.sql': 'a', other: '', 'compose.yaml': '' };
  expect(hashOf({ ...files, [edited]: 'edited' }) !== hashOf(files)).toBe(changes);
});

test('a build has no hash if it asks to be fresh, or takes something whose edit would go unseen', () => {
  const files = { Dockerfile: 'FROM shop-base' };
  expect(hashOf(files, { args: { V: '1' } })).not.toBe(hashOf(files));
  expect([
    hashOf(files, { isForced: true }),
    hashOf(files, { options: [{ flag: '--pull' }] }),
    hashOf(files, { context: 'https://git.test/app.git' }),
    hashOf(files, {}, ['shop-base:latest']),
    hashOf({ Dockerfile: 'FROM pg\nADD https://files.test/a /' }),
  ]).toEqual(Array(5).fill(undefined));
});
