import ipaddr from 'ipaddr.js';
import { InputError } from '../errors.ts';
import { readArchitecture } from '../platform.ts';
import { nearest } from '../suggest.ts';
import { type ConstrainedNode, findTarget, spellingsOf } from './targets.ts';

export type { ConstrainedNode } from './targets.ts';

export interface Constraint {
  text: string;
  holds(node: ConstrainedNode): boolean;
}

function equalTo(target: string, wanted: string): (actual: string) => boolean {
  if (target === 'node.platform.arch') {
    return (actual) => readArchitecture(actual).arch === readArchitecture(wanted).arch;
  }
  if (target !== 'node.ip') return (actual) => actual.toLowerCase() === wanted.toLowerCase();
  if (!ipaddr.isValid(wanted) && !ipaddr.isValidCIDR(wanted)) {
    throw new InputError(`node.ip is compared with an address or a CIDR range, and "${wanted}" is neither`);
  }
  const [base, bits] = ipaddr.parseCIDR(wanted.includes('/') ? wanted : `${wanted}/${wanted.includes(':') ? 128 : 32}`);
  return (actual) => {
    const address = ipaddr.isValid(actual) ? ipaddr.process(actual) : undefined;
    return address?.kind() === base.kind() && address.match(base, bits);
  };
}

/** Reads `TARGET == VALUE` or `TARGET != VALUE`. */
export function parseConstraint(text: string): Constraint {
  const [, left = '', operator, wanted = ''] = /^([^\s=!]+)\s*(==|!=)\s*(\S.*)$/s.exec(text.trim()) ?? [];
  if (!operator) throw new InputError(`the constraint "${text}" is not TARGET == VALUE or TARGET != VALUE`);
  const target = findTarget(left);
  if (!target) {
    const meant = nearest(left, spellingsOf(left), left.length);
    throw new InputError(`the constraint "${text}" has the unknown target ${left}; did you mean ${meant}?`);
  }
  const equals = equalTo(target.name, wanted);
  return {
    text,
    holds(node) {
      const actual = target.read(node);
      return (actual !== undefined && equals(actual)) === (operator === '==');
    },
  };
}
