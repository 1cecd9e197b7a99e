import { expect, test } from 'vitest';
import { cleanOutput, cleanReason, logCleaner, programOf, withoutOutput } from '../../../shared/model/reasons.ts';

test.each([
  ['/usr/bin/app', '/usr/bin/app'],
  ['app --token s3cret', 'app ***'],
  [' app\n--token s3cret', 'app ***'],
  ['app\\t--token', 'app***'],
  ['TOKEN=s3cret', 'TOKEN=***'],
  ['--token=s3cret', '--token=***'],
  ['-ps3cret', '-p***'],
  ['app,s3cret', 'app***'],
  ['redis://:s3cret@db', 'redis***'],
  ['"s3cret"', '***'],
])('the first word %j is quoted as %j', (word, shown) => {
  expect([programOf(word), programOf(shown)]).toEqual([shown, shown]);
});

const container = {
  image: 'postgres:17',
  entrypoint: ['sh', '-c'],
  command: ['echo starting container; app --pin 917 -ps3cretword || exit 1'],
  environment: { URL: 'db://ann:pa55word@db/shop', PGDATA: '/var/lib/pg', PORT: '8080', KEY: 'one line\nand another' },
  healthcheck: { test: ['CMD-SHELL', 'wget --header "Auth: t0k-3n-9" http://localhost/'] },
  settings: { postStart: [{ command: ['seed', 'h00k!'], environment: { A: 'h00kvalue' } }] },
  mounts: [{ type: 'volume', target: '/var/lib/pg', driverOptions: { o: 'user=ann,pass=open sesame' } }],
};

test.each([
  ['bad option -ps3cretword', 'bad option ***'],
  ['s3cretword is wrong, and so is s3cretw', '*** is wrong, and so is ***'],
  ['no login with pa55word', 'no login with ***'],
  ["wget: bad header 't0k-3n-9'", "wget: bad *** '***'"],
  ['seed: 917: h00k! h00kvalue', 'seed: ***: *** ***'],
  ['got "one line\\nand another"', 'got "***"'],
  ['data: user=ann,pass=open sesame: denied', 'data: user=ann,pass=***: denied'],
  ['exec: "seed x": not there', 'exec: "seed ***": not there'],
  ["wget: can't connect: Connection refused", "wget: can't connect: Connection refused"],
])('the output %j is shown as %j', (output, shown) => {
  expect(cleanOutput(output, container)).toBe(shown);
});

test.each([
  ['executable "app --token x" not found in the image', 'executable "app ***" not found in the image'],
  ['"A=b" is not executable; restarting', '"A=***" is not executable; restarting'],
  ['executable "h00kvalue" not found in the image', 'executable "***" not found in the image'],
  [
    'failed its health check (exit code 1: no t0k-3n-9); gave up after 1 restart',
    'failed its health check (exit code 1: no ***); gave up after 1 restart',
  ],
  ['its post_start hook failed (exit code 1: h00k!)', 'its post_start hook failed (exit code 1: ***)'],
  ["can't start the container: stat -ps3cretword: too long", "can't start the container: stat ***: too long"],
  ['a plugin said t0k-3n-9 and h00kvalue', 'a plugin said *** and ***'],
  ['mount https://ann:hunter2@dav.invalid/a failed', 'mount https://ann:***@dav.invalid/a failed'],
])('the reason %j is stored as %j', (reason, shown) => {
  expect([cleanReason(reason, container), cleanReason(shown, container)]).toEqual([shown, shown]);
});

test.each([
  'exited with code 1; restarting',
  'its container was removed by something other than Berth',
  'host port 8080 is already in use on the node',
  'not started, to protect its data: /var/lib/pg is empty',
])("Berth's own reason %j stays as it is", (reason) => {
  expect(cleanReason(reason, container)).toBe(reason);
});

test('a reason whose container is not known keeps nothing of what it quotes', () => {
  expect(withoutOutput('a.1 on n1 has failed: failed its health check (exit code 1: no x)')).toBe(
    'a.1 on n1 has failed: failed its health check (exit code 1: ***)',
  );
});

test('a first word that was cut off loses its arguments too', () => {
  expect(cleanReason(`executable "app ${'word '.repeat(120)}`, {})).toBe('executable "app ***');
});

test('the output of a check in a container that has a secret is not quoted', () => {
  const reason = cleanReason('failed its health check (exit code 1: no x)', { files: [{ kind: 'secret' }] });
  expect(reason).toBe('failed its health check (exit code 1: ***)');
});

test('a log loses a first word that is a whole command line, and nothing else', () => {
  const clean = logCleaner({ entrypoint: ['app --token s3cret\n  --key k3y'] });
  expect(['exec app --token s3cret', '  --key k3y failed'].map(clean)).toEqual(['exec app ***', '  *** failed']);
  expect(logCleaner({ command: ['echo hello'] })('hello')).toBe('hello');
});
