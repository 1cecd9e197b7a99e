import type { Device } from '../model/node.ts';
import { InputError } from '../util/errors.ts';
import { nearest } from '../util/suggest.ts';
import { COMPARISONS, equality, findOperator, OPERATORS } from './operators.ts';
import {
  ARCHITECTURE,
  type ConstrainedNode,
  DEVICE_TARGETS,
  findTarget,
  NODE_TARGETS,
  nearestTarget,
  type Target,
  type Targets,
} from './targets.ts';

export type { ConstrainedNode, Target } from './targets.ts';

type Test = (left: string | undefined, right: string | undefined) => boolean;

export interface Constraint<Subject = ConstrainedNode> {
  text: string;
  left: Target<Subject>;
  /** Where the value is itself a target. */
  right: Target<Subject> | undefined;
  /** In one spelling: `==` for `=` and `is`, `!=` for `not`, `set_contains` for `set_contains_all`. */
  operator: string;
  /** Where the value is a literal. */
  value: string | undefined;
  /** Judges the values that were read. `right` is ignored for a literal. It never throws. */
  test: Test;
  holds(subject: Subject): boolean;
}

/** Target, operator and value. Swarm's form is tried first, so that nothing in its value is taken for an operator. */
const FORMS = [
  /^([^\s=!]+)\s*(==|!=)(.*)$/s,
  /^([^\s=!<>]+)\s*([=!<>~]+)(.*)$/s,
  /^(\S+)\s+(\w+(?=$|[\s=!<>~])|\S+)(.*)$/s,
];

function targetIn<Subject>(targets: Targets<Subject>, text: string): Target<Subject> {
  const target = findTarget(text, targets);
  if (target) return target;
  if (findTarget(text, DEVICE_TARGETS))
    throw new InputError(`${text} is a target only in a request of x-berth.devices`);
  if (findTarget(text, NODE_TARGETS)) throw new InputError(`${text} is a target only in deploy.placement.constraints`);
  const meant = nearestTarget(text, targets);
  throw new InputError(`unknown target ${text}${meant ? `; did you mean ${meant}?` : ''}`);
}

function operatorOf(written: string): string {
  const operator = findOperator(written);
  if (operator) return operator;
  const meant = nearest(written, [[...written].reverse().join(''), ...OPERATORS].filter(findOperator));
  throw new InputError(
    `unknown operator ${written}; ${meant ? `did you mean ${meant}?` : `use ${OPERATORS.join(' ')}`}`,
  );
}

function testFor(operator: string, left: string, right: string | undefined, value: string | undefined): Test {
  if (operator === 'is_set') return (actual) => actual !== undefined;
  if (operator === 'is_not_set') return (actual) => actual === undefined;
  const comparison = COMPARISONS.get(operator);
  const compile = comparison ?? equality(left, right);
  const literal = value === undefined ? undefined : compile(value);
  // Only equality knows of ARM's variants. To the other operators the architecture is `arm`.
  const seen = (target: string | undefined, read: string): string =>
    comparison && target === ARCHITECTURE ? read.replace(/\/.*/s, '') : read;
  const matches: Test = (actual, other) => {
    if (actual === undefined) return false;
    if (literal) return literal(seen(left, actual));
    try {
      return other !== undefined && compile(seen(right, other))(seen(left, actual));
    } catch (error) {
      // What a node's label holds is no fault of the file: it only matches nothing.
      if (error instanceof InputError) return false;
      throw error;
    }
  };
  if (operator !== '!=') return matches;
  return (actual, other) => (actual ?? value ?? other) !== undefined && !matches(actual, other);
}

function parse<Subject>(text: string, targets: Targets<Subject>): Constraint<Subject> {
  const [, target, written = '', rest = ''] = FORMS.map((form) => form.exec(text.trim())).find(Boolean) ?? [];
  if (!target) throw new InputError('expected TARGET OPERATOR VALUE, such as node.role == manager');
  const left = targetIn(targets, target);
  const operator = operatorOf(written);
  const wanted = rest.trim();
  const takesValue = operator !== 'is_set' && operator !== 'is_not_set';
  if (takesValue !== (wanted !== '')) throw new InputError(`${written} ${takesValue ? 'needs a' : 'takes no'} value`);
  // A device's constraint can't see the node, and must not take its target for text.
  const right = findTarget(wanted, NODE_TARGETS) ? targetIn(targets, wanted) : findTarget(wanted, targets);
  const value = takesValue && !right ? wanted : undefined;
  const test = testFor(operator, left.name, right?.name, value);
  return {
    text,
    left,
    right,
    operator,
    value,
    test,
    holds: (subject) => test(left.read(subject), right?.read(subject)),
  };
}

function parseNaming<Subject>(text: string, targets: Targets<Subject>): Constraint<Subject> {
  try {
    return parse(text, targets);
  } catch (error) {
    throw error instanceof InputError ? new InputError(`the constraint "${text}": ${error.message}`) : error;
  }
}

export function parseConstraint(text: string): Constraint<ConstrainedNode> {
  return parseNaming(text, NODE_TARGETS);
}

export function parseDeviceConstraint(text: string): Constraint<Device> {
  return parseNaming(text, DEVICE_TARGETS);
}

/** Reads what is spread over or kept distinct. */
export function parseTarget(text: string): Target<ConstrainedNode> {
  return targetIn(NODE_TARGETS, text.trim());
}
