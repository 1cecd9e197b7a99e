import { expect, test } from 'vitest';
import { service } from '../../../cli/compose/schema/service.ts';
import { composeName } from '../../../shared/model/compose-names.ts';
import { SETTING_ROWS } from '../../../shared/model/settings.ts';

test("the Compose reader knows every setting's key", () => {
  const unknown = SETTING_ROWS.map(({ key }) => key).filter((key) => !(key in service.schema.properties));
  expect(unknown, 'add the key to cli/compose/schema/service.ts').toEqual([]);
});

test('plans show each setting under its Compose key', () => {
  const shown = SETTING_ROWS.map(({ field }) => composeName(`settings.${field}`));
  expect(shown, 'name the field as its key in camel case').toEqual(SETTING_ROWS.map(({ key }) => key));
});

test.each(SETTING_ROWS.filter(({ type }) => type.type === 'record'))(
  'a plan shows the names in $key as the user wrote them',
  ({ key, field }) => {
    const hint = 'add it to OWN_NAMES in shared/model/compose-names.ts';
    expect(composeName(`settings.${field}.MY_KEY`), hint).toBe(`${key}.MY_KEY`);
  },
);
