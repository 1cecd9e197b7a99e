import { Readable } from 'node:stream';
import fc from 'fast-check';
import { expect, test } from 'vitest';
import { z } from 'zod';
import { readSliceMemoryMib, readSlices } from '../../agent/fingerprint/nvidia/output.ts';
import { framed, messagesOn } from '../../agent/hooks/network/dns/forward.ts';
import { checkJsonShape } from '../../manager/api/guard/json.ts';
import { LIMITS } from '../../manager/api/guard/limits.ts';
import * as files from '../../shared/api/secrets.ts';
import { decodeToken } from '../../shared/api/token.ts';
import { parseConstraint, parseDeviceConstraint, parseTarget } from '../../shared/constraints/index.ts';
import { StackSpec } from '../../shared/model/spec.ts';
import * as doctor from '../../shared/protocol/doctor.ts';
import { ExecRequest, ToCommand } from '../../shared/protocol/exec.ts';
import { AgentMessage, ManagerMessage, readAgentMessage, readManagerMessage } from '../../shared/protocol/messages.ts';
import * as volumes from '../../shared/protocol/volumes.ts';
import { InputError, parseToFirstFault } from '../../shared/util/errors.ts';
import { parseBytes, parseDurationMs, parseQuantity } from '../../shared/util/quantity.ts';

const soup = (...pieces) =>
  fc.string({
    unit: fc.oneof({ weight: 9, arbitrary: fc.constantFrom(...pieces) }, fc.string({ unit: 'binary', maxLength: 2 })),
  });

function holds(arbitrary, check, numRuns = 2000) {
  fc.assert(
    fc.property(arbitrary, (value) => void check(value)),
    { seed: 1, numRuns },
  );
}

/** Undefined if it is refused as input. Any other error fails the test. */
function orRefused(read, text) {
  try {
    return read(text);
  } catch (error) {
    if (!(error instanceof InputError)) throw error;
  }
}

test('a quantity, size or duration is a finite number or is refused', () => {
  const numbers = ['0', '1', '.', '-', '1e308', 'e', '9'.repeat(200), '9'.repeat(400), 'NaN', 'Infinity'];
  holds(soup(...numbers, ' ', 'Ei', 'k', 'm', 'B', 'b/s', 'W', 'Hz', 's', 'ms', 'd'), (text) => {
    expect(Number.isFinite(parseQuantity(text)?.amount ?? 0)).toBe(true);
    for (const amount of [parseBytes(text) ?? 0, orRefused(parseDurationMs, text) ?? 0])
      expect(Number.isInteger(amount) && amount >= 0).toBe(true);
  });
});

test('a constraint of any shape, on a node or a device, is read or is refused as input', () => {
  const targets = [
    'node.',
    'labels.',
    'device.',
    'attr.',
    'model',
    'hostname',
    'constructor',
    '__proto__',
    '$',
    '{',
    '}',
  ];
  holds(soup(...targets, ' ', '==', ' >= ', ' regexp ', ' version ', ' is_set', '(', '\\', '"', '1'), (text) => {
    for (const read of [parseConstraint, parseDeviceConstraint])
      expect(orRefused(read, text)?.test('1', '2') ?? false).toBeTypeOf('boolean');
    orRefused(parseTarget, text);
  });
});

test('a damaged token is read whole or is refused as input', () => {
  const part = fc.oneof(fc.jsonValue({ maxDepth: 1 }), fc.array(fc.string()));
  const encoded = fc
    .array(part, { maxLength: 4 })
    .map((parts) => Buffer.from(JSON.stringify(parts)).toString('base64url'));
  holds(fc.oneof(encoded, fc.string()), (text) => {
    const { secret = '', managers = [] } = orRefused(decodeToken, `berth1_${text}`) ?? {};
    for (const each of [secret, ...managers]) expect(each).toBeTypeOf('string');
  });
});

test("garbage among nvidia-smi's slices gives none without an id, and no memory that is not a number", () => {
  const listing = [
    'GPU 0: A100 (UUID: GPU-a)\n',
    '  MIG 1g.5gb Device 0: (UUID: MIG-b)\n',
    '  MIG ',
    '(UUID: ',
    ')',
    '\r\n',
  ];
  holds(soup(...listing), (text) => {
    for (const { uuid, index } of [...readSlices(text).values()].flat()) expect(`${index} ${uuid}`).toMatch(/^\d+ \S/);
  });
  const slice = (total) => `<mig_device><index>0</index><fb_memory_usage><total>${total}</total></fb_memory_usage>`;
  const totals = ['4864 MiB', 'N/A', '-1 MiB', `${'9'.repeat(400)} MiB`];
  holds(soup('<gpu ', '<uuid>GPU-a</uuid>', '<mig_device>', '</total>', ...totals.map(slice)), (text) => {
    for (const mib of readSliceMemoryMib(text, 'GPU-a').values()) expect(Number.isFinite(mib) && mib >= 0).toBe(true);
  });
});

test('DNS over TCP gives the same messages wherever the bytes are cut, and none for an unfinished one', async () => {
  const messages = fc.array(fc.uint8Array({ maxLength: 40 }).map(Buffer.from));
  const property = fc.asyncProperty(messages, fc.integer({ min: 1, max: 50 }), async (sent, size) => {
    const bytes = Buffer.concat([...sent.map(framed), Buffer.from([0xff, 0xff, 1])]);
    const chunks = Array.from({ length: Math.ceil(bytes.length / size) }, (_, at) =>
      bytes.subarray(at * size, (at + 1) * size),
    );
    expect(await Readable.from(messagesOn(Readable.from(chunks))).toArray()).toEqual(sent);
  });
  await fc.assert(property, { seed: 1, numRuns: 200 });
});

test('the depth of JSON is judged as a parser would find it, whatever its strings hold', () => {
  const depthOf = (value) =>
    typeof value === 'object' && value ? 1 + Math.max(0, ...Object.values(value).map(depthOf)) : 0;
  const value = fc.oneof(fc.jsonValue(), fc.array(soup('"', '\\', '[', ']', '{')));
  holds(
    fc.tuple(value, fc.integer({ min: 60, max: 65 })),
    ([inner, wraps]) => {
      const bytes = Buffer.from(`${'['.repeat(wraps)}${JSON.stringify(inner)}${']'.repeat(wraps)}`);
      const isTaken = orRefused(() => checkJsonShape(bytes, 'it') ?? true) === true;
      expect(isTaken).toBe(wraps + depthOf(inner) <= LIMITS.jsonDepth);
    },
    500,
  );
});

const PRIVATE = 'hunter2';
const junk = fc.constantFrom(null, -1, 1.5, 1e308, '', `${PRIVATE}\0`, true, [], {}, [[]], { length: 1e9 }, undefined);

/** Values of about a schema's shape, so that a new message or field is covered as soon as it exists. */
function near(schema) {
  const { type, properties, items, enum: choices, anyOf = schema.oneOf, additionalProperties: values } = schema;
  const shaped = () => {
    if ('const' in schema || choices) return fc.constantFrom(...(choices ?? [schema.const]));
    if (anyOf) return fc.oneof(...anyOf.map(near));
    if (type === 'array') return fc.array(near(items ?? {}), { maxLength: 2 });
    if (type === 'integer' || type === 'number') return fc.nat(3);
    if (type === 'boolean') return fc.boolean();
    if (type === 'string') return fc.constantFrom({ ipv4: '10.0.0.1', cidrv4: '10.0.0.0/24' }[schema.format] ?? 'abcd');
    if (type !== 'object') return junk;
    if (!properties)
      return fc.dictionary(fc.constantFrom('a', '__proto__', 'constructor'), near(values ?? {}), { maxKeys: 2 });
    const fields = Object.entries(properties).map(([key, field]) => [key, near(field)]);
    return fc.record(Object.fromEntries(fields), { requiredKeys: schema.required ?? [] });
  };
  return fc.oneof({ weight: 20, arbitrary: shaped() }, junk);
}

const textsNear = (schema) =>
  near(z.toJSONSchema(schema, { io: 'input', unrepresentable: 'any' })).map((value) => JSON.stringify(value) ?? 'null');

test.each([
  ['an agent', AgentMessage, readAgentMessage],
  ['a manager', ManagerMessage, readManagerMessage],
])('each message of %s is read, skipped, or refused without being quoted', (_, union, read) => {
  for (const option of union.options) {
    const outcomes = new Set();
    const cutShort = fc.tuple(textsNear(option), fc.nat(200)).map(([text, length]) => text.slice(0, length));
    holds(
      fc.oneof(textsNear(option), cutShort),
      (text) => {
        let message: unknown;
        try {
          message = read(text);
        } catch (error) {
          expect(error.message).toMatch(/^malformed message: .{1,400}$/);
          expect(error.message).not.toContain(PRIVATE);
          return outcomes.add('refused');
        }
        if (!message) return;
        outcomes.add('read');
        expect(message).toEqual(union.parse(JSON.parse(text)));
      },
      150,
    );
    expect(outcomes, option.shape.type.value).toEqual(new Set(['read', 'refused']));
  }
});

test('a stack, a command, and each call and its result are judged alike when reading stops at the first fault', () => {
  const calls = Object.values({ ...doctor, ...files, ...volumes }).filter((each) => each.params && each.result);
  expect(calls.length).toBeGreaterThan(10);
  for (const schema of [StackSpec, ExecRequest, ToCommand, ...calls.flatMap(({ params, result }) => [params, result])])
    holds(
      textsNear(schema).map(JSON.parse),
      (value) => {
        const [quick, full] = [parseToFirstFault(schema, value), schema.safeParse(value)];
        expect([quick.data, quick.error?.issues[0].path]).toEqual([full.data, full.error?.issues[0].path]);
      },
      60,
    );
});
