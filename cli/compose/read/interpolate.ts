import { fromNomad } from '../../../shared/constraints/nomad.ts';
import { HIDDEN_VALUE } from '../../../shared/model/hidden.ts';
import { printable } from '../../output/text.ts';
import type { Context } from '../context.ts';
import { LIMITS } from '../limits.ts';
import { Node } from '../tree.ts';

export type Lookup = (name: string) => string | undefined;

const REFERENCE = /\$(?:\$|\{|[A-Za-z_]\w*)/g;
const BRACED = /^([A-Za-z_]\w*)(?:(:?)([-+?])(.*))?$/s;
const MALFORMED = 'malformed variable: write ${NAME}, ${NAME:-default} or the like, or $$ for a dollar sign';

/** Replaces variables in every value of a tree. Keys stay as they are. */
export function interpolateTree(node: Node, context: Context): Node {
  if (node.isMap) return node.mapValues((value) => interpolateTree(value, context));
  if (node.isList) return node.with(node.items.map((item) => interpolateTree(item, context)));
  return interpolate(node, (name) => context.env.get(name), context);
}

export function interpolate(node: Node, lookup: Lookup, context: Context): Node {
  if (!node.text.includes('$')) return node;
  if (node.text === HIDDEN_VALUE)
    node.fail(
      'this value was hidden when the file was exported; export it with an admin token, or write the value here',
    );
  let interpolated = false;

  function variable(name: string): string {
    const value = lookup(name);
    if (value === undefined) {
      context.warnings.add(`${node.origin.at.file}: the variable ${name} is not set, and counts as empty`);
    }
    context.budget.spend(node, 0, value?.length ?? 0);
    interpolated ||= Boolean(value);
    return value ?? '';
  }

  function braced(inner: string, depth: number): string {
    const [, name, colon, operator, operand = ''] = BRACED.exec(inner) ?? [];
    if (!name) {
      const target = fromNomad(`\${${inner}}`);
      return node.fail(target ? `\${${inner}} is Nomad's spelling; write ${target}, with no braces` : MALFORMED);
    }
    if (!operator) return variable(name);
    const present = colon ? Boolean(lookup(name)) : lookup(name) !== undefined;
    if (operator === '+') return present ? expand(operand, depth + 1) : '';
    if (present) return variable(name);
    if (operator === '-') return expand(operand, depth + 1);
    return node.fail(`the variable ${name} needs a value${operand && `: ${printable(operand)}`}`);
  }

  function expand(text: string, depth: number): string {
    if (depth > LIMITS.nesting) node.fail(`variables are nested deeper than the limit of ${LIMITS.nesting} levels`);
    const reference = new RegExp(REFERENCE);
    let result = '';
    let done = 0;
    for (let found = reference.exec(text); found; found = reference.exec(text)) {
      result += text.slice(done, found.index);
      if (found[0] === '${') {
        const end = closingBrace(text, reference.lastIndex);
        if (end < reference.lastIndex) node.fail(MALFORMED);
        result += braced(text.slice(reference.lastIndex, end), depth);
        reference.lastIndex = end + 1;
      } else {
        result += found[0] === '$$' ? '$' : variable(found[0].slice(1));
      }
      done = reference.lastIndex;
    }
    return result + text.slice(done);
  }

  const text = expand(node.text, 0);
  return new Node(text, { ...node.origin, bare: false, interpolated }, node.tag);
}

/** A default may hold braces of its own. If they don't balance, the last one closes, as in Compose. */
function closingBrace(text: string, from: number): number {
  let open = 1;
  for (let index = from; index < text.length; index++) {
    if (text[index] === '{') open++;
    else if (text[index] === '}' && --open === 0) return index;
  }
  return text.lastIndexOf('}');
}
