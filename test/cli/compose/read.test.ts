import { Readable } from 'node:stream';
import fc from 'fast-check';
import { describe, expect, onTestFinished, test, vi } from 'vitest';
import { load, readWeb, refusal, web } from './project.ts';

const one = (name) => `services: {${name}: {image: app}}`;
const names = async (files, options) => Object.keys((await load(files, options)).config.services);

describe('finding files', () => {
  test('the default file and its override are found from a folder below', async () => {
    const files = { 'docker-compose.yml': one('a'), 'compose.override.yaml': one('b') };
    expect(await names(files, { cwd: 'src/deep' })).toEqual(['a', 'b']);
  });

  test('a named file leaves the override out, and beats COMPOSE_FILE', async () => {
    const files = { 'compose.yaml': one('a'), 'compose.override.yaml': one('b') };
    expect(await names(files, { files: ['compose.yaml'], env: { COMPOSE_FILE: 'gone.yaml' } })).toEqual(['a']);
  });

  test('- is standard input', async () => {
    const stdin = vi.spyOn(process, 'stdin', 'get').mockReturnValue(Readable.from([Buffer.from(one('b'))]));
    onTestFinished(() => stdin.mockRestore());
    expect(await names(one('a'), { files: ['compose.yaml', '-'] })).toEqual(['a', 'b']);
  });

  test('COMPOSE_FILE can come from .env', async () => {
    const files = { '.env': 'COMPOSE_FILE=x.yml:y.yml', 'x.yml': one('x'), 'y.yml': one('y') };
    expect(await names(files)).toEqual(['x', 'y']);
  });

  test('a second default file beside the first is warned of', async () => {
    const { warnings } = await load({ 'compose.yaml': one('a'), 'docker-compose.yml': one('b') });
    expect(warnings).toEqual(['compose.yaml is used, and docker-compose.yml beside it is not']);
  });

  test('a missing or empty file is named', async () => {
    expect(await refusal({}, { files: ['gone.yaml'] })).toBe("can't read gone.yaml: no such file");
    expect(await refusal('# nothing\n')).toBe('compose.yaml: the file is empty');
  });

  test('the name is the argument, else COMPOSE_PROJECT_NAME, else the key, else the folder', async () => {
    const file = 'services: {a: {image: "${COMPOSE_PROJECT_NAME}"}}';
    const name = async (text, stack, env = {}) => (await load(text, { stack, env })).config.services.a.image;
    expect(await name(`name: key\n${file}`, 'arg', { COMPOSE_PROJECT_NAME: 'var' })).toBe('arg');
    expect(await name(`name: key\n${file}`, undefined, { COMPOSE_PROJECT_NAME: 'var' })).toBe('var');
    expect(await name(`name: \${N:-Key}\n${file}`, undefined)).toBe('key');
    expect(await name(file, undefined)).toBe('myapp');
    expect(await refusal(file, { stack: 'Big' })).toContain(`"Big" can't name a stack`);
  });
});

describe('variables', () => {
  test.each([
    ['$A/${A}', 'a/a'],
    ['${EMPTY:-d} ${EMPTY-d} ${UNSET-d}', 'd  d'],
    ['${A:+y} ${EMPTY:+y} ${EMPTY+y} ${UNSET+y}', 'y  y '],
    ['${A:?no} ${EMPTY?no}', 'a '],
    ['${UNSET:-${EMPTY:-${A}}}', 'a'],
    ['${UNSET:-{"k": {}}}}', '{"k": {}}}'],
    ['${A:-${UNSET:?unused}}', 'a'],
    ['$$A $1 $', '$A $1 $'],
  ])('%s becomes %s', async (written, meant) => {
    const { tree } = await load(web(`user: '${written}'`), { env: { A: 'a', EMPTY: '' } });
    expect(tree.get('services').get('web').get('user').text).toBe(meant);
  });

  test('an unset variable is warned of, a required or malformed one refused', async () => {
    expect((await load(web('user: $WHO'))).warnings).toEqual([
      'compose.yaml: the variable WHO is not set, and counts as empty',
    ]);
    expect(await refusal(web('user: ${WHO:?say who}'))).toBe(
      'compose.yaml:4:11: services.web.user: the variable WHO needs a value: say who',
    );
    expect(await refusal(web('user: ${WHO'))).toContain('malformed variable');
    expect(await refusal(web('deploy: {placement: {constraints: ["${meta.rack} == a"]}}'))).toContain(
      "${meta.rack} is Nomad's spelling; write node.labels.rack",
    );
  });

  test('the shell beats .env, and --env-file replaces it', async () => {
    const files = { 'compose.yaml': web('user: $A$B$C'), '.env': 'A=1\nB=1\nC=1', x: 'B=2\nC=2', y: 'C=3' };
    expect((await load(files, { env: { A: '0' } })).config.services.web.user).toBe('011');
    expect((await load(files, { envFiles: ['x', 'y'] })).config.services.web.user).toBe('23');
  });

  test('env files are read with their quotes, comments and escapes, below the environment key', async () => {
    const { config } = await load({
      'compose.yaml': web(
        'env_file: [a.env, {path: raw.env, format: raw}, {path: gone, required: false}]\nenvironment: [OWN=2, HOME, UNSET]\nlabel_file: labels',
      ),
      'a.env': `# note\nexport A = x y # note\nB="$A\\n\\$\\"" # note\nC='$A\nz'\nD=a#b\nE: e\nOWN=1\nGONE`,
      'raw.env': 'R="$A" # kept',
      labels: 'com.example.tier=1',
    });
    expect(config.services.web.environment).toEqual({
      ...{ A: 'x y', B: 'x y\n$$"', C: '$$A\nz', D: 'a#b', E: 'e', R: '"$$A" # kept' },
      ...{ OWN: '2', HOME: '/home/user', UNSET: null },
    });
    expect(config.services.web.labels).toEqual({ 'com.example.tier': '1' });
  });

  test('the printed project reads back as itself', async () => {
    const values = fc.dictionary(fc.stringMatching(/^[A-Z]{1,4}$/), fc.string());
    const property = fc.asyncProperty(values, async (env) => {
      const file = web(`environment: [${Object.keys(env)}]\nports: [1-2:1-2]\nvolumes: [.:/a:z]\ncommand: a 'b c'`);
      const { config } = await load(file, { env });
      expect((await load(JSON.stringify(config))).config).toEqual(config);
    });
    await fc.assert(property, { seed: 1, numRuns: 25 });
  });
});

describe('YAML as people write it', () => {
  test('CRLF and a byte-order mark change nothing', async () => {
    const files = { 'compose.yaml': web('env_file: .env\nuser: |\n  $A\n  b'), '.env': 'A=1\nB="x\ny"\n' };
    const saved = Object.entries(files).map(([name, text]) => [name, `\ufeff${text.replaceAll('\n', '\r\n')}`]);
    expect((await load(Object.fromEntries(saved))).config).toEqual((await load(files)).config);
  });

  test('a file that is not UTF-8 is refused', async () => {
    expect(await refusal({ 'compose.yaml': Buffer.from(`\ufeff${one('a')}`, 'utf16le') })).toContain(
      'save it as UTF-8',
    );
  });

  test('quotes around numbers and booleans change nothing', async () => {
    const lines = 'user: "0"\ntty: "true"\nscale: "2"\nports: ["80", "22:22"]\nenvironment: {A: "1.5", B: "true"}';
    expect(await readWeb(lines.replaceAll('"', ''))).toEqual(await readWeb(lines));
  });

  test('a number that Compose respells is respelled, with a warning', async () => {
    const { config, warnings } = await load(web('environment: {UMASK: 022, V: 1.10, ID: 1234567890123456789}'));
    expect(config.services.web.environment).toEqual({ UMASK: '18', V: '1.1', ID: '1234567890123456789' });
    expect(warnings).toEqual([expect.stringContaining('UMASK: read as a number'), expect.stringContaining('V: read')]);
  });

  test('own keys beat merged ones, and earlier merged ones beat later', async () => {
    const anchors = 'x-a: &a {user: a, hostname: a}\nx-b: &b {user: b, hostname: b, domainname: b}\n';
    const { config } = await load(anchors + web('hostname: own\n<<: [*a, *b]'));
    expect(config.services.web).toMatchObject({ user: 'a', hostname: 'own', domainname: 'b' });
  });

  test('lines inside quotes and brackets need no indentation, as under Compose', async () => {
    const service = await readWeb('command: "a\nb"\nentrypoint: [\n"c", d,\n"e"]\nuser: |\n  f\ntty: true');
    expect(service).toMatchObject({ command: ['a', 'b'], entrypoint: ['c', 'd', 'e'], user: 'f\n', tty: true });
    expect((await readWeb(`dns: [\n${'a,\n'.repeat(100)}b]`)).dns).toEqual(['a', 'b']);
  });
});

describe('errors', () => {
  test.each([
    ['enviroment: {}', '4:5: services.web.enviroment: unknown key; did you mean "environment"?'],
    ['deploy:\n  replica: 1', '5:7: services.web.deploy.replica: unknown key; did you mean "replicas"?'],
    ['x-berth: {stiky: true}', '4:15: services.web.x-berth.stiky: unknown key; did you mean "sticky"?'],
    ['image: again', '4:5: services.web.image: this key is already set on line 3'],
    ['ports: 80:80', '4:12: services.web.ports: expected a list, found a single value'],
    ['\tuser: a', '4:5: not valid YAML: a tab is used to indent; use spaces'],
    ['dns: [a\nuser: b', '5:5: not valid YAML: wrong indentation, or a bracket that is never closed'],
    ['user: "a\nhostname: "b"', expect.stringMatching(/^4:13: not valid YAML: a closing quote/)],
    ['user: !!omap [a: 1]', '4:18: services.web.user: expected text, found a list'],
    ['env_file: gone.env', "4:15: services.web.env_file: can't read gone.env: no such file"],
  ])('%j is refused with its place', async (lines, message) => {
    expect((await refusal(web(lines))).split('compose.yaml:')).toEqual(['', message]);
  });

  test.each([
    'environment: {A: "hunter2}',
    'environment: {A: *hunter2}',
    'environment: {A: "\\qhunter2"}',
    'environment: {A: "${hunter2"}',
    'environment:\n  A: |hunter2',
    'environment: {A=hunter2: x}',
    'environment:\n  - A=hunter2: x',
    'A=hunter2: x',
    'env_file: bad.env',
    'env_file: $SECRET',
    'volumes: ["$SECRET:/a"]',
    'depends_on: [$SECRET]',
    'pid: $SECRET',
    'mem_limit: $SECRET',
    'deploy: {placement: {constraints: [$SECRET]}}',
  ])('the error for %j repeats no secret', async (lines) => {
    const files = { 'compose.yaml': web(lines), 'bad.env': 'A=1\nB hunter2', '.env': 'SECRET=hunter2' };
    const message = await refusal(files);
    expect(message).toMatch(/^(compose\.yaml|bad\.env):\d+:\d+: /);
    expect(message).not.toContain('hunter2');
  });

  test("a key's control characters don't reach the terminal", async () => {
    expect(await refusal(web('"\\e[2J": 1'))).toContain('services.web.\\u001b[2J: unknown key');
  });
});

describe('limits', () => {
  const lines = (count, line) => Array.from({ length: count }, (_, index) => line(index)).join('\n');
  const includes = Array.from({ length: 20 }, (_, n) => [n ? `${n}.yaml` : 'compose.yaml', `include: [${n + 1}.yaml]`]);

  test.each([
    ['a large file', `#${' '.repeat(1024 * 1024)}`, 'limit of 1 MiB'],
    ['deep nesting', `x-a: ${'['.repeat(100)}${']'.repeat(100)}`, 'limit of 64 levels'],
    ['very deep nesting', `x-a: ${'['.repeat(100_000)}`, 'limit of 64 levels'],
    ['very deep block nesting', `x-a:\n${'- '.repeat(100_000)}a\nx-b: 1`, 'limit of 64 levels'],
    ['an alias inside its anchor', 'x-a: &a [*a]', 'refers to itself'],
    ['doubling aliases', `x-0: &a0 a\n${lines(25, (n) => `x-${n + 1}: &a${n + 1} [*a${n}, *a${n}]`)}`, '250000 values'],
    ['doubling variables', { 'compose.yaml': one('a'), '.env': `A=a\n${lines(60, () => 'A=$A$A')}` }, '32 MiB'],
    ['nested defaults', web(`user: ${'${A:-'.repeat(100)}${'}'.repeat(100)}`), 'limit of 64 levels'],
    ['huge port ranges', web('ports: [1-65535, 1-65535/udp]'), '250000 values'],
    ['deep includes', Object.fromEntries(includes), 'limit of 16 levels'],
    ['deep extends', `services:\n${lines(40, (n) => `  s${n}: {extends: s${n + 1}}`)}`, 'limit of 32 levels'],
  ])('%s is refused', async (_, files, message) => {
    expect(await refusal(files)).toContain(message);
  });
});
