type JsonType = 'string' | 'number' | 'integer' | 'boolean' | 'array' | 'object' | 'null';

/**
 * The part of JSON Schema draft 7 that shapes need. A keyword says nothing of a value of another type, so one
 * schema with several types stands for "one of these", and an editor's error names the key and not the choice.
 */
export interface JsonSchema {
  type?: JsonType[];
  description?: string;
  pattern?: string;
  /** What the YAML language server shows in place of the pattern. */
  patternErrorMessage?: string;
  minimum?: number;
  maximum?: number;
  enum?: (string | boolean | null)[];
  anyOf?: JsonSchema[];
  items?: JsonSchema;
  properties?: Record<string, JsonSchema>;
  patternProperties?: Record<string, JsonSchema>;
  additionalProperties?: JsonSchema | false;
  required?: string[];
}

/** Any value may come from a variable, which an editor can't know. */
const VARIABLE = '\\$[{A-Za-z_]';

const RESET = '^(null)?$';

/** Where Berth expects text, it also takes an unquoted `8080` or `true`. */
export const TEXT: JsonSchema = { type: ['string', 'number', 'boolean'] };

/** Text that matches `pattern` or has a variable in it, or a value of the other types. */
export function textMatching(pattern: string, what: string, others: JsonSchema = {}): JsonSchema {
  const type: JsonType[] = ['string', ...(others.type ?? [])];
  return { ...others, type, pattern: `^(${pattern})$|${VARIABLE}`, patternErrorMessage: `Expected ${what}.` };
}

/** JSON Schema's patterns take no flags. */
export function inAnyCase(words: string): string {
  return words.replace(/[a-z]/g, (letter) => `[${letter}${letter.toUpperCase()}]`);
}

/** The words are an `enum` so that an editor offers them. `more` is a pattern for others that are right too. */
export function choice(words: (string | boolean)[], more?: string): JsonSchema {
  const pattern = more === undefined ? VARIABLE : `^(${more})$|${VARIABLE}`;
  const patternErrorMessage = `Expected one of ${words.join(', ')}.`;
  const type: JsonType[] = words.includes(false) ? ['string', 'boolean'] : ['string'];
  return { type, anyOf: [{ enum: words }, { type: ['string'], pattern, patternErrorMessage }] };
}

/** Accepts what either schema accepts. The two must have no type in common. */
export function either(first: JsonSchema, second: JsonSchema): JsonSchema {
  return { ...first, ...second, type: [...new Set([...(first.type ?? []), ...(second.type ?? [])])] };
}

export function orNothing(schema: JsonSchema): JsonSchema {
  if (!schema.type) return schema;
  return either(schema, { type: ['null'], ...(schema.anyOf && { anyOf: [...schema.anyOf, { type: ['null'] }] }) });
}

/** A key's value, which may be empty. An editor reads `!reset null` as the text "null". */
export function orReset(schema: JsonSchema): JsonSchema {
  const widened = (each: JsonSchema): JsonSchema =>
    each.pattern ? { ...each, pattern: `${RESET}|${each.pattern}` } : each;
  if (schema.anyOf) return orNothing({ ...schema, anyOf: schema.anyOf.map(widened) });
  if (!schema.type || schema.type.includes('string')) return orNothing(widened(schema));
  const kinds = schema.type.flatMap((type) => (type === 'null' ? [] : type === 'array' ? 'a list' : 'a mapping'));
  const patternErrorMessage = `Expected ${kinds.join(' or ')}.`;
  return orNothing(either(schema, { type: ['string'], pattern: RESET, patternErrorMessage }));
}

export function listOf(items: JsonSchema): JsonSchema {
  return { type: ['array'], items };
}

export function mappingOf(values: JsonSchema): JsonSchema {
  return { type: ['object'], additionalProperties: values };
}
