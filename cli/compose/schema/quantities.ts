import type { Node } from '../tree.ts';
import { inAnyCase, textMatching } from './json.ts';

const DECIMAL = /^[-+]?(\d+(\.\d*)?|\.\d+)(e[-+]?\d+)?$/i;

// Patterns for the JSON Schema. An editor's YAML parser reads some of Compose's numbers as text.
const UNSIGNED = '(\\d[\\d_]*(\\.[\\d_]*)?|\\.\\d+)([eE][-+]?\\d+)?|0[xXoObB][\\da-fA-F_]+';
const WHOLE = '\\d[\\d_]*(\\.0*)?([eE]\\+?\\d+)?|0[xXoObB][\\da-fA-F_]+';
const DURATION = '0|((\\d+(\\.\\d*)?|\\.\\d+)(ns|[uµμm]s|[smhdw]))+';

/** The number that Compose's YAML parser sees in an unquoted value, where `010` is 8 and `1_000` is 1000. */
export function bareNumber(node: Node): number | undefined {
  if (!node.origin.bare || !/^[-+.\d]/.test(node.text)) return undefined;
  const digits = node.text.replaceAll('_', '');
  const [, sign, radixed] = /^([-+]?)(0x[\da-f]+|0o?[0-7]+|0b[01]+)$/i.exec(digits) ?? [];
  if (radixed) return Number(radixed.replace(/^0(?=\d)/, '0o')) * (sign === '-' ? -1 : 1);
  return DECIMAL.test(digits) && Number.isFinite(Number(digits)) ? Number(digits) : undefined;
}

function numberOf(node: Node): number {
  return bareNumber(node) ?? (DECIMAL.test(node.text) ? Number(node.text) : Number.NaN);
}

export function number(node: Node): Node {
  const value = numberOf(node);
  return Number.isFinite(value) && value >= 0 ? node.with(value) : node.fail('expected a number, 0 or more');
}
number.schema = textMatching(`\\+?(${UNSIGNED})`, 'a number, 0 or more', { type: ['number'], minimum: 0 });

export function integer(node: Node): Node {
  const value = numberOf(node);
  return Number.isSafeInteger(value) ? node.with(value) : node.fail('expected a whole number');
}
integer.schema = textMatching(`[-+]?(${WHOLE})`, 'a whole number', { type: ['integer'] });

export function count(node: Node): Node {
  const value = numberOf(node);
  return Number.isSafeInteger(value) && value >= 0 ? node.with(value) : node.fail('expected a whole number, 0 or more');
}
count.schema = textMatching(`\\+?(${WHOLE})`, 'a whole number, 0 or more', { type: ['integer'], minimum: 0 });

/** Permission bits: an unquoted number is what YAML makes of it, and text is octal. */
export function modeBits(node: Node): Node {
  const bits = bareNumber(node) ?? Number(node.text.replace(/^(0o)?/, '0o'));
  return Number.isInteger(bits) && bits >= 0 ? node.with(bits) : node.fail('expected an octal mode, such as 0440');
}
modeBits.schema = textMatching('(0o)?[0-7][0-7_]*', 'an octal mode, such as 0440', { type: ['integer'], minimum: 0 });

export function fileMode(node: Node): Node {
  return node.with(`0${Number(modeBits(node).data).toString(8)}`);
}
fileMode.schema = modeBits.schema;

/** Bytes, as text. Docker's units are all binary: `1gb`, `1g` and `1GiB` are the same. */
export function size(node: Node): Node {
  const [, amount, unit] = /^(\d+(?:\.\d*)?|\.\d+) ?(?:([kmgtp])(?:i?b)?|b)$/i.exec(node.text) ?? [];
  const power = unit ? 'kmgtp'.indexOf(unit.toLowerCase()) + 1 : 0;
  const bytes = Math.trunc(amount ? Number(amount) * 1024 ** power : numberOf(node));
  if (!Number.isSafeInteger(bytes) || bytes < -1) node.fail('expected a size, such as 512m or 2g');
  return node.with(String(bytes));
}
size.schema = textMatching(
  `-1|\\+?(${UNSIGNED})( ?${inAnyCase('((k|m|g|t|p)(i?b)?|b)')})?`,
  'a size, such as 512m or 2g',
  {
    type: ['number'],
    minimum: -1,
  },
);

const UNIT_NS: Record<string, number> = {
  ns: 1,
  us: 1e3,
  µs: 1e3,
  μs: 1e3,
  ms: 1e6,
  s: 1e9,
  m: 60e9,
  h: 3600e9,
  d: 24 * 3600e9,
  w: 7 * 24 * 3600e9,
};

export function durationNs(node: Node): number {
  if (node.text === '0') return 0;
  let totalNs = 0;
  const rest = node.text.replace(/(\d+(?:\.\d*)?|\.\d+)(ns|[uµμm]s|[smhdw])/gy, (_, amount: string, unit: string) => {
    totalNs += Number(amount) * (UNIT_NS[unit] ?? 0);
    return '';
  });
  if (rest || !node.text || totalNs >= 2 ** 63) node.fail('expected a duration with its unit, such as 30s or 1m30s');
  return Math.round(totalNs);
}

/** Spelled as Compose prints it: `90s` is `1m30s`. */
export function duration(node: Node): Node {
  const ns = durationNs(node);
  if (ns > 0 && ns < 1e9) return node.with(ns < 1e3 ? `${ns}ns` : ns < 1e6 ? `${ns / 1e3}µs` : `${ns / 1e6}ms`);
  const minutes = Math.floor(ns / 60e9);
  const hours = Math.floor(minutes / 60);
  const seconds = ((ns % 60e9) / 1e9).toFixed(9).replace(/\.?0+$/, '');
  return node.with(`${hours ? `${hours}h` : ''}${minutes ? `${minutes % 60}m` : ''}${seconds}s`);
}
duration.schema = textMatching(DURATION, 'a duration with its unit, such as 30s or 1m30s', {
  type: ['integer'],
  minimum: 0,
  maximum: 0,
});

export function microseconds(node: Node): Node {
  return /[a-z]$/.test(node.text) ? node.with(Math.round(durationNs(node) / 1e3)) : integer(node);
}
microseconds.schema = textMatching(`${DURATION}|[-+]?(${WHOLE})`, 'microseconds, or a duration', { type: ['integer'] });
