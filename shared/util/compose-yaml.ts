import { stringify } from 'yaml';

/** Quotes the values that a YAML 1.1 parser would misread, such as "no" (false) and "22:22" (a number). */
export function composeYaml(compose: object): string {
  return stringify(compose, { compat: 'yaml-1.1', aliasDuplicateObjects: false, lineWidth: 0 });
}
