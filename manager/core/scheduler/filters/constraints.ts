import {
  type ConstrainedNode,
  type Constraint,
  parseConstraint,
  type Target,
} from '../../../../shared/constraints/index.ts';
import { parseBytes } from '../../../../shared/util/quantity.ts';
import { editDistance, nearest } from '../../../../shared/util/suggest.ts';
import type { Node } from '../../state/records.ts';
import { factCheck } from '../facts.ts';
import { type Check, EFFORT, type Filter, type Objection } from '../filter.ts';

const LABEL = 'node.labels.';
const MAX_SHOWN_LENGTH = 80;

function describe(target: Target<ConstrainedNode>, node: Node): string {
  const value = target.read(node);
  if (value === undefined) return `${target.name} is not set`;
  return `${target.name} is ${value.length > MAX_SHOWN_LENGTH ? `${value.slice(0, MAX_SHOWN_LENGTH)}…` : value || 'empty'}`;
}

/** Quotes a word for the shell, into which users paste fixes. */
function quoted(word: string): string {
  return /^[\w.,:=@/+-]+$/.test(word) ? word : `'${word.replaceAll("'", "'\\''")}'`;
}

/** Whether two values look like a misspelling. Short values and numbered ones (`a` and `b`, `n1` and `n2`) don't. */
function isTypo(wanted: string, actual: string): boolean {
  const [a, b] = [wanted.toLowerCase(), actual.toLowerCase()];
  if (Math.max(a.length, b.length) > 100 || Math.max(a.length, b.length) < 3) return false;
  return (
    a.replaceAll(/\d/g, '') !== b.replaceAll(/\d/g, '') && editDistance(a, b) <= Math.max(1, Math.floor(a.length / 5))
  );
}

/** The smallest change that would make the node pass: a corrected spelling, or else a change to the node's labels. */
function fixFor({ left, operator, value, test }: Constraint<ConstrainedNode>, node: Node): Objection['fix'] {
  const actual = left.read(node);
  const key = left.name.startsWith(LABEL) ? left.name.slice(LABEL.length) : undefined;
  const label = (text: string): string => `berth node label ${node.name} ${quoted(text)}`;
  if (key !== undefined && actual === undefined) {
    const meant = nearest(
      key,
      Object.keys(node.labels).filter((other) => test(node.labels[other], undefined)),
    );
    const addLabel = label(`${key}=${node.labels[meant ?? '']}`);
    if (meant)
      return {
        text: `${node.name} has the label ${meant}, not ${key}: write ${LABEL}${meant}, or run: ${addLabel}`,
        effort: EFFORT.typo,
      };
  }
  const [, amount, prefix] = /^([\d.]+) ?([kmgt])$/i.exec(value ?? '') ?? [];
  if (prefix && parseBytes(actual ?? '') !== undefined) {
    return { text: `${value} is compared as text: write ${amount}${prefix.toUpperCase()}iB`, effort: EFFORT.typo };
  }
  const relabel =
    key !== undefined && value !== undefined && test(value, undefined) ? label(`${key}=${value}`) : undefined;
  if (operator === '==' && value !== undefined && actual !== undefined && isTypo(value, actual)) {
    const text = `${node.name} has ${actual}, not ${value}: write ${left.name} == ${actual}`;
    return { text: relabel ? `${text}, or run: ${relabel}` : text, effort: EFFORT.typo };
  }
  // Adding a label disturbs nothing, while changing one may evict other tasks, so a change has the greater distance.
  if (relabel) return { text: relabel, effort: EFFORT.command, distance: actual === undefined ? 0 : 0.5 };
  if (key === undefined) return undefined;
  if (operator === 'is_set') return { text: label(`${key}=true`), effort: EFFORT.command };
  return test(undefined, undefined) ? { text: label(`${key}-`), effort: EFFORT.command, distance: 0.5 } : undefined;
}

function checkOf(constraint: Constraint<ConstrainedNode>): Check {
  const { left, right, text } = constraint;
  const [key, paths] = [`constraint ${text}`, [left.fact, right?.fact]];
  const explain = (_fact: unknown, node: Node): Objection => ({
    message: `needs ${text}, but ${describe(left, node)}${right ? ` and ${describe(right, node)}` : ''}`,
    fix: fixFor(constraint, node) ?? {
      text: `loosen or drop the constraint ${text}`,
      effort: EFFORT.file,
      distance: 0.9,
    },
  });
  if (!right)
    return factCheck({
      kind: 'eligibility',
      key,
      paths,
      explain,
      read: left.read,
      passes: (value: string | undefined) => constraint.test(value, undefined),
    });
  return factCheck({
    kind: 'eligibility',
    key,
    paths,
    explain,
    read: (node): (string | undefined)[] => [left.read(node), right.read(node)],
    passes: ([a, b]) => constraint.test(a, b),
  });
}

/** `deploy.placement.constraints`. */
export const constraints: Filter = {
  name: 'constraints',
  summary: (nodes) => `scheduling constraints not satisfied on ${nodes}`,
  checks: ({ placement }) => (placement.constraints ?? []).map((text) => checkOf(parseConstraint(text))),
};
