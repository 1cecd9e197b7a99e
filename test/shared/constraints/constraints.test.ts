import fc from 'fast-check';
import { expect, test } from 'vitest';
import { parseConstraint, parseDeviceConstraint, parseTarget } from '../../../shared/constraints/index.ts';
import { OPERATORS } from '../../../shared/constraints/operators.ts';
import { InputError } from '../../../shared/util/errors.ts';

const node = {
  id: 'abc',
  name: 'n1',
  hostname: 'Pi',
  address: '10.0.0.11',
  role: 'worker',
  datacenter: 'attic',
  labels: { Rack: 'a b', word: 'is_set', phrase: 'not this', net: '10.0.0.0/8', host: 'pi', empty: '', broken: '(' },
  fingerprint: {
    platform: { os: 'linux', arch: 'arm64', variant: 'v8' },
    engineLabels: { ssd: 'true' },
    attributes: { 'cpu.cores': '4' },
  },
};

test.each([
  ['node.hostname==pi', true],
  ['NODE.ROLE != manager', true],
  ['node.role!=worker', false],
  ['node.datacenter=attic', true],
  ['node.class is_not_set', true],
  ['node.labels.Rack == A B', true],
  ['node.labels.rack == a b', false],
  ['node.labels.rack != a', true],
  ['node.labels.rack < a', false],
  ['node.labels.constructor is_set', false],
  ['node.labels.empty is_set', true],
  ['node.labels.word == is_set', true],
  ['node.labels.phrase==not this', true],
  ['node.hostname != node.example.com', true],
  ['node.hostname != device.id', true],
  ['engine.labels.ssd is true', true],
  ['node.attr.cpu.cores>=4', true],
  ['node.attr.cpu.cores version>=4', true],
  ['node.platform.arch == aarch64', true],
  ['node.platform.arch not x86_64', true],
  ['node.ip == 10.0.0.0/24', true],
  ['node.ip == 10.0.0.1', false],
  ['node.ip == ::ffff:10.0.0.11', true],
  ['node.ip != fd00::/8', true],
  ['node.ip regexp ^10\\.', true],
  ['node.hostname == node.labels.host', true],
  ['node.ip == node.labels.net', true],
  ['node.labels.net == node.ip', true],
  ['node.ip == node.labels.host', false],
  ['node.labels.none != node.name', true],
  ['node.name != node.labels.none', true],
  ['node.labels.none != node.labels.neither', false],
  ['node.labels.none == node.labels.neither', false],
  ['node.labels.broken regexp node.labels.broken', false],
])('%s is %s', (text, holds) => {
  expect(parseConstraint(text).holds(node)).toBe(holds);
});

test.each([
  ['1024MiB', '== 1 GiB', true],
  ['1100MB', '== 1.1gb', true],
  ['1GB', '== 1GiB', false],
  ['1.0', '== 1', false],
  ['1000W', '!= 1kHz', true],
  ['9', '< 10', true],
  ['-1.5', '< -1', true],
  ['9007199254740993', '> 9007199254740992', true],
  ['900 MHz', '< 1.2GHz', true],
  ['500mW', '< 1W', true],
  ['1MW', '> 1kW', true],
  ['1GB/s', '<= .95 GiB/s', true],
  ['2GB', '> 1GB/s', false],
  ['2GB', '< 1GB/s', false],
  ['2GB', '> 1', false],
  ['rack9', '> rack10', true],
  ['24.04', 'version >= 22.10', true],
  ['v2', 'version 2.0.0', true],
  ['535.104.05', 'version > 535.54, != 535.104.6', true],
  ['1.2.3.4', 'version > 1.2.3', true],
  ['20.10.24+dfsg1', 'version = 20.10.24', true],
  ['1.9', 'version ~> 1.2', true],
  ['1.3', 'version ~> 1.2.0', false],
  ['2', 'version ~> 1', false],
  ['bookworm', 'version != 1', false],
  ['2.0.0-rc.1', 'version > 1', false],
  ['2.0.0-rc.1', 'version > 1.0.0-rc.1', false],
  ['2.0.0-rc.10', 'version > 2.0-rc.9', true],
  ['2.0.0', 'version > 2.0.0-rc.1', true],
  ['2.0.0-rc.1', 'semver > 1, < 2', true],
  ['1.0.0-a', 'semver > 1.0.0-9, < 1.0.0-a.1', true],
  ['a==b', 'regexp ^a==b$', true],
  ['Xeon', 'regexp xeon', false],
  ['Xeon', 'regexp (?i)xeon', true],
  [`${'a'.repeat(200)}!`, 'regexp ^(a+)+$', false],
  ['avx, sse', 'set_contains sse ,avx', true],
  ['avx2,sse', 'set_contains_all avx,sse', false],
  ['avx2,sse', 'set_contains_any avx,sse', true],
])('a label of %s and %s gives %s', (actual, rest, holds) => {
  expect(parseConstraint(`node.labels.k ${rest}`).test(actual, undefined)).toBe(holds);
});

test('32-bit ARM nodes are all arm, and are told apart by the names that Swarm knows them by', () => {
  const pi = { ...node, fingerprint: { platform: { os: 'linux', arch: 'arm', variant: 'v7' } } };
  const holds = (rest) => parseConstraint(`node.platform.arch ${rest}`).holds(pi);
  expect(['== arm', '== armv7l', '== armhf', '!= armv6l', 'regexp ^arm$'].filter((rest) => !holds(rest))).toEqual([]);
});

test('a constraint tells its parts in one spelling', () => {
  expect(parseConstraint('Node.Attr.cpu.Flags set_contains_all a')).toMatchObject({
    left: { name: 'node.attr.cpu.Flags', fact: 'attributes.cpu.Flags' },
    operator: 'set_contains',
    right: undefined,
    value: 'a',
  });
  expect(parseConstraint('node.id not engine.labels.a')).toMatchObject({
    operator: '!=',
    right: { fact: 'engineLabels' },
  });
  expect(parseTarget(' NODE.datacenter ').read(node)).toBe('attic');
});

test('a device is judged by its own targets only', () => {
  const card = {
    vendor: 'nvidia',
    type: 'gpu',
    model: 'T4',
    id: 'x',
    healthy: true,
    attributes: { memory: '15360MiB' },
  };
  const texts = ['device.model == t4', 'device.attr.memory >= 16GB', 'device.attr.memory >= 16GiB'];
  expect(texts.map((text) => parseDeviceConstraint(text).holds(card))).toEqual([true, true, false]);
  expect(() => parseDeviceConstraint('device.id == node.labels.card')).toThrow('only in deploy.placement');
  expect(() => parseDeviceConstraint('device.memory > 1GB')).toThrow('did you mean device.attr.memory?');
});

test.each([
  ['node.hostnam == a', 'did you mean node.hostname'],
  ['node.label.rack == a', 'did you mean node.labels.rack'],
  ['node.arch == arm', 'did you mean node.platform.arch'],
  ['${meta.rack} == a', 'did you mean node.labels.rack?'],
  ['meta.rack == a', 'did you mean node.labels.rack?'],
  ['${attr.kernel.version} version >= 5', 'did you mean node.attr.kernel.version?'],
  ['attr.cpu.numcores > 2', 'did you mean node.attr.cpu.cores?'],
  ['${attr.cpu.arch} == arm64', 'did you mean node.platform.arch?'],
  ['${node.unique.name} == a', 'did you mean node.name?'],
  ['${node.class} == a', 'did you mean node.class?'],
  ['device.model == a', 'only in a request of x-berth.devices'],
  ['node.ip == near', 'address'],
  ['node.role', 'expected TARGET OPERATOR VALUE'],
  ['node.role ==', 'needs a value'],
  ['node.role is_set yes', 'takes no value'],
  ['node.role regex a', 'did you mean regexp?'],
  ['node.labels.a => 1', 'did you mean >=?'],
  ['node.labels.a version >= new', 'not a version range'],
  ['node.labels.a version >= 1,', 'not a version range'],
  ['node.labels.a semver ~> 1.0', 'semver has no ~>'],
  ['node.labels.a regexp (?=a)', 'RE2'],
  ['node.labels.a set_contains ,', 'empty'],
])('%s is refused', (text, message) => {
  expect(() => parseConstraint(text)).toThrow(message);
});

const word = fc.oneof(
  fc.string({ unit: 'binary', maxLength: 8 }),
  fc.string({ unit: fc.constantFrom(...'019.,-+ <>=~!/:*([\\vGiBe'), maxLength: 12 }),
  fc.constantFrom('node.ip', 'node.platform.arch', 'node.labels.k'),
);

test('garbage is refused as input, or is judged without a throw', () => {
  const target = fc.constantFrom('node.ip', 'node.platform.arch', 'node.labels.k', 'node.');
  const operator = fc.oneof(fc.constantFrom(...OPERATORS), word);
  const property = fc.property(target, operator, word, word, word, (left, sign, value, actual, other) => {
    let constraint: ReturnType<typeof parseConstraint>;
    try {
      constraint = parseConstraint(`${left} ${sign} ${value}`);
    } catch (error) {
      return error instanceof InputError;
    }
    return typeof constraint.test(actual, other) === 'boolean';
  });
  fc.assert(property, { seed: 1, numRuns: 5000 });
});

test('whatever Swarm takes as a value is compared as text', () => {
  const unit = fc.constantFrom(...'aZ0:-_ .*()?+[]\\^$|/', ' is ', ' not ', 'regexp ', 'is_set');
  const value = fc.string({ unit, minLength: 1 }).filter((text) => text.trim() !== '');
  const property = fc.property(value, fc.constantFrom('', ' '), fc.constantFrom('==', '!='), (text, gap, sign) => {
    const constraint = parseConstraint(`node.labels.k${gap}${sign}${gap}${text}`);
    const verdicts = [text.trim().toUpperCase(), 'other', undefined].map((actual) =>
      constraint.test(actual, undefined),
    );
    expect(verdicts).toEqual([sign === '==', sign === '!=', sign === '!=']);
  });
  fc.assert(property, { seed: 1, numRuns: 500 });
});
