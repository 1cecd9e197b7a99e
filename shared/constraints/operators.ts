import { createRequire } from 'node:module';
import ipaddr from 'ipaddr.js';
import { parsePlatform } from '../model/platform.ts';
import { InputError, messageOf } from '../util/errors.ts';
import { parseQuantity } from '../util/quantity.ts';
import { ADDRESS, ARCHITECTURE } from './targets.ts';
import { compare, inRanges, ORDERS } from './versions.ts';

export type Matcher = (actual: string) => boolean;

/** Parses the wanted value once, and returns a matcher for many nodes. It throws InputError for a malformed value. */
export type Compile = (wanted: string) => Matcher;

/** Equal text in any case, or equal quantities in different units. */
const sameText: Compile = (wanted) => {
  const [lowered, quantity] = [wanted.toLowerCase(), parseQuantity(wanted)];
  return (actual) => {
    if (actual.toLowerCase() === lowered) return true;
    if (!quantity || quantity.dimension === 'number') return false;
    const other = parseQuantity(actual);
    return other?.dimension === quantity.dimension && other.amount === quantity.amount;
  };
};

const sameArchitecture: Compile = (wanted) => {
  const read = (text: string): { arch?: string; variant?: string } =>
    /^[\w.-]+(\/[\w.-]+)?$/.test(text) ? parsePlatform(`linux/${text}`) : { arch: text };
  const { arch, variant } = read(wanted);
  return (actual) => {
    const other = read(actual);
    return other.arch === arch && (!variant || !other.variant || variant === other.variant);
  };
};

const sameAddress: Compile = (wanted) => {
  if (!ipaddr.isValid(wanted) && !ipaddr.isValidCIDR(wanted)) {
    throw new InputError(`${ADDRESS} is compared with an address or a CIDR range, and "${wanted}" is neither`);
  }
  const [base, bits] = wanted.includes('/') ? ipaddr.parseCIDR(wanted) : [ipaddr.process(wanted), undefined];
  return (actual) => {
    const address = ipaddr.isValid(actual) ? ipaddr.process(actual) : undefined;
    return address?.kind() === base.kind() && address.match(base, bits ?? base.toByteArray().length * 8);
  };
};

/** What `==` means between these targets. */
export function equality(left: string, right: string | undefined): Compile {
  if (left === ADDRESS) return sameAddress;
  if (right === ADDRESS) return (address) => (range) => sameAddress(range)(address);
  return left === ARCHITECTURE || right === ARCHITECTURE ? sameArchitecture : sameText;
}

const WHOLE_NUMBER = /^-?\d+$/;

function ordered(accepts: (order: number) => boolean): Compile {
  return (wanted) => {
    const quantity = parseQuantity(wanted);
    return (actual) => {
      // Compare as BigInt, because a serial number can have more digits than a double holds exactly.
      if (WHOLE_NUMBER.test(actual) && WHOLE_NUMBER.test(wanted))
        return accepts(compare(BigInt(actual), BigInt(wanted)));
      const other = quantity && parseQuantity(actual);
      if (!other) return accepts(compare(actual, wanted));
      return other.dimension === quantity.dimension && accepts(compare(other.amount, quantity.amount));
    };
  };
}

const regexp: Compile = (wanted) => {
  // Loaded on first use: most stacks have no regexp, and a static import would slow every command's start.
  const { RE2JS } = createRequire(import.meta.url)('re2js') as typeof import('re2js');
  try {
    const pattern = RE2JS.compile(wanted);
    return (actual) => pattern.matcher(actual).find();
  } catch (error) {
    throw new InputError(`${messageOf(error)} (the syntax is RE2's)`);
  }
};

function contains(quantifier: 'every' | 'some'): Compile {
  const split = (text: string): string[] => text.split(',').map((member) => member.trim());
  return (wanted) => {
    const members = split(wanted).filter(Boolean);
    if (members.length === 0) throw new InputError('the set is empty; write it like a,b');
    return (actual) => {
      const present = new Set(split(actual));
      return members[quantifier]((member) => present.has(member));
    };
  };
}

/** The operators that take a value, besides `==` and `!=`. */
export const COMPARISONS = new Map<string, Compile>([
  ...Object.entries(ORDERS).map(([sign, accepts]): [string, Compile] => [sign, ordered(accepts)]),
  ['version', (wanted) => inRanges(wanted, 'version')],
  ['semver', (wanted) => inRanges(wanted, 'semver')],
  ['regexp', regexp],
  ['set_contains', contains('every')],
  ['set_contains_any', contains('some')],
]);

const SYNONYMS = new Map([
  ['=', '=='],
  ['is', '=='],
  ['not', '!='],
  ['set_contains_all', 'set_contains'],
]);

export const OPERATORS = ['==', '!=', ...COMPARISONS.keys(), 'is_set', 'is_not_set', ...SYNONYMS.keys()];

export function findOperator(written: string): string | undefined {
  const lowered = written.toLowerCase();
  return OPERATORS.includes(lowered) ? (SYNONYMS.get(lowered) ?? lowered) : undefined;
}
