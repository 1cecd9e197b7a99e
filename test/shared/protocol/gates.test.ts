import { readFileSync } from 'node:fs';
import { join } from 'node:path';
import { expect, test } from 'vitest';
import { ROOT } from '../../../scripts/checkout.ts';
import { ContainerSpec } from '../../../shared/model/spec.ts';
import { ABILITIES, abilitiesFor, isAtLeast, SINCE, UNGATED_FIELDS } from '../../../shared/protocol/gates.ts';
import { VERSION } from '../../../shared/util/version.ts';

/** Each field of a schema, by its path as the gates spell it, with a function that nests a value at that path. */
function fieldsOf(schema, path = [], nest = (value) => value) {
  switch (schema.type) {
    case 'optional':
      return fieldsOf(schema.unwrap(), path, nest);
    case 'array':
      return fieldsOf(schema.element, path, (item) => nest([item]));
    case 'object':
      return Object.entries(schema.shape).flatMap(([key, field]) =>
        fieldsOf(field, [...path, key], (value) => nest({ [key]: value })),
      );
    case 'union':
      if (!schema.def.discriminator) break;
      return schema.options.flatMap((option) => {
        const type = option.shape.type.value;
        return fieldsOf(option.omit({ type: true }), [...path, type], (value) => nest({ type, ...value }));
      });
  }
  return [[path.join('.'), nest]];
}

const FIELDS = new Map(fieldsOf(ContainerSpec));
const gated = (abilities) => abilities.flatMap(({ fields = [] }) => fields);

test('every field of a container has a row in shared/protocol/gates.ts, and only one', () => {
  const listed = [...UNGATED_FIELDS, ...gated(ABILITIES)];
  const missing = [...FIELDS.keys()].filter((path) => !listed.includes(path));
  expect(missing, 'older agents would silently drop these fields: add a row to ABILITIES').toEqual([]);
  expect(listed.sort()).toEqual([...FIELDS.keys()].sort());
});

test('a 0.6.0 agent is given only the fields that its release had', () => {
  const released = JSON.parse(readFileSync(join(ROOT, 'test/fixtures/container-fields-0.6.0.json'), 'utf8'));
  const managersOwn = ['imageSource.localId', 'imageSource.sourceHash', 'imageSource.repin'];
  const given = [...UNGATED_FIELDS, ...gated(ABILITIES.filter(({ since }) => isAtLeast('0.6.0', since)))];
  expect(given.sort(), 'a new field needs a new row, with a later version').toEqual(
    [...released, ...managersOwn].sort(),
  );
});

test('a 0.9.0 agent is given only the fields that it has', () => {
  const added = ABILITIES.filter(({ since }) => isAtLeast('0.9.0', since) && !isAtLeast('0.6.0', since));
  expect(gated(added).sort(), 'a new field needs a later version').toEqual([]);
});

test("this tree's agent passes every gate", () => {
  const versions = [...Object.values(SINCE), ...ABILITIES.map(({ since }) => since)];
  const tooNew = versions.filter((since) => !isAtLeast(VERSION, since));
  expect(tooNew, 'raise the version in package.json').toEqual([]);
});

test('a spec that sets one field needs the ability that lists it, and no other', () => {
  for (const [path, nest] of FIELDS) {
    const container = nest('x');
    for (const mount of container.mounts ?? []) if (mount.type === 'bind') mount.source ??= '/srv';
    const wanted = ABILITIES.filter(({ fields }) => fields?.includes(path));
    expect(abilitiesFor({ container, placement: {} }), path).toEqual(wanted);
  }
});
