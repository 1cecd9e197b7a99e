import type { Context } from '../context.ts';
import { compareText, type Node } from '../tree.ts';
import { either, listOf, mappingOf, TEXT } from './json.ts';
import { bareNumber } from './quantities.ts';
import {
  anything,
  chain,
  expected,
  mapOf,
  nullable,
  oneOrList,
  read,
  type Shape,
  shape,
  text,
  textOf,
} from './shapes.ts';

/**
 * Compose turns an unquoted `1.10` into `1.1`. Berth gives the container the same value, and warns about the change.
 */
function valueText(node: Node, context: Context): Node {
  const written = textOf(node);
  const number = bareNumber(node);
  if (number === undefined) return node.with(anything(node, context).text);
  const textMatching = spellNumber(number, written);
  if (textMatching !== written) {
    context.warnings.add(node.describe('read as a number, which changes its spelling; quote it to keep it as written'));
  }
  return node.with(textMatching);
}

/** As Go prints it: whole numbers exactly up to 64 bits, and others with an exponent when they are large or small. */
function spellNumber(number: number, written: string): string {
  if (/^-?[1-9]\d*$/.test(written) && Math.abs(number) < 2 ** 64) return written;
  const whole = Number.isSafeInteger(number) && (/x/i.test(written) || !/[.e]/i.test(written));
  const magnitude = Math.abs(number);
  if (whole || number === 0 || (magnitude >= 1e-4 && magnitude < 1e6)) return String(number);
  return number.toExponential().replace(/e([-+])(\d)$/, 'e$10$2');
}

const pairValue = nullable(shape(TEXT, valueText));

/** A mapping, or a list of `NAME=value`. A name without a value gets null. */
const pairs: Shape = shape(either(mappingOf(pairValue.schema), listOf(TEXT)), (node, context) => {
  if (node.isMap) return mapOf(pairValue)(node, context);
  if (!node.isList) return expected(node, 'a mapping or a list of NAME=value');
  const map = new Map<string, Node>();
  for (const item of node.items) {
    if (item.isMap) item.fail('expected NAME=value, found a mapping; write "=" for ": ", or quote the entry');
    const entry = textOf(item);
    if (entry === '') continue;
    const split = entry.indexOf('=');
    map.set(split < 0 ? entry : entry.slice(0, split), item.with(split < 0 ? null : entry.slice(split + 1)));
  }
  return node.with(map);
});

/** Pairs such as labels, where a name with no value gets an empty one. */
export const dictionary: Shape = chain(pairs, (node) => node.mapValues((value) => value.with(value.text)));

/** Pairs such as `environment`, where a name with no value takes it from the variable of the same name. */
export const variables: Shape = chain(pairs, (node, context) =>
  node.mapValues((value, name) => {
    if (value.data !== null) return value;
    const inherited = context.env.get(name);
    context.budget.spend(value, 0, inherited?.length);
    return value.with(inherited ?? null);
  }),
);

/** As a list of `NAME=value`, or `NAME` alone. */
export const assignments: Shape = chain(pairs, (node) =>
  node.with(node.entries.map(([name, value]) => value.with(value.data === null ? name : `${name}=${value.text}`))),
);

/** As a sorted list of `HOST=ADDRESS`. */
export const extraHosts: Shape = shape(either(mappingOf(oneOrList(text).schema), listOf(TEXT)), (node, context) => {
  const entry = (at: Node, host: string, address: string): Node => {
    if (!host || !address) at.fail('expected HOST=ADDRESS');
    return at.with(`${host}=${address.replace(/^\[(.*)\]$/, '$1')}`);
  };
  if (!node.isMap && !node.isList) expected(node, 'a mapping or a list of HOST=ADDRESS');
  const listed = node.items.map((item) => {
    const [host = '', ...address] = textOf(item).split(item.text.includes('=') ? '=' : ':');
    return entry(item, host, address.join(':'));
  });
  const mapped = node.entries.flatMap(([host, addresses]) =>
    read(oneOrList(text), addresses, context).items.map((address) => entry(address, host, address.text)),
  );
  return node.with([...listed, ...mapped].sort((left, right) => compareText(left.text, right.text)));
});
