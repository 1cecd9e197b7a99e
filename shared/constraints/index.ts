import type { Device } from '../model/node.ts';
import { InputError } from '../util/errors.ts';
import { nearest } from '../util/suggest.ts';
import { fromNomad } from './nomad.ts';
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

// Parses placement constraints, such as `node.role == manager`, for nodes and for devices. targets.ts has what can be
// read, operators.ts how it is compared, and versions.ts the version ranges.

type Test = (left: string | undefined, right: string | undefined) => boolean;

/** A parsed constraint: `TARGET OPERATOR VALUE`. */
export interface Constraint<Subject = ConstrainedNode> {
  text: string;
  left: Target<Subject>;
  /** Set if the value is itself a target. */
  right: Target<Subject> | undefined;
  /** The canonical spelling: `==` for `=` and `is`, `!=` for `not`, `set_contains` for `set_contains_all`. */
  operator: string;
  /** Set if the value is a literal. */
  value: string | undefined;
  /** Compares values that were read from the targets. `right` is ignored for a literal. It never throws. */
  test: Test;
  holds(subject: Subject): boolean;
}

/**
 * Each pattern captures target, operator and value. Swarm's form is first, so that its values may contain operators.
 */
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
  const meant = fromNomad(text) ?? nearestTarget(text, targets);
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
  // Only equality compares ARM variants. For the other operators the architecture is plain `arm`.
  const seen = (target: string | undefined, read: string): string =>
    comparison && target === ARCHITECTURE ? read.replace(/\/.*/s, '') : read;
  const matches: Test = (actual, other) => {
    if (actual === undefined) return false;
    if (literal) return literal(seen(left, actual));
    try {
      return other !== undefined && compile(seen(right, other))(seen(left, actual));
    } catch (error) {
      // The right-hand target's value on this node can't be parsed. That is no error in the file; it just doesn't
      // match.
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
  // `targetIn` refuses a node target in a device constraint, which would otherwise be compared as plain text.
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

/** Parses a constraint, and puts its text into any error. */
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

/** Parses a node target on its own, as in `spread` and `distinct_property`. */
export function parseTarget(text: string): Target<ConstrainedNode> {
  return targetIn(NODE_TARGETS, text.trim());
}
