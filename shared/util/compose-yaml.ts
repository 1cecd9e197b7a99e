// Prints a Compose file the way that people write one.
import { Document, isMap, isScalar, isSeq, Scalar, visit } from 'yaml';

/** What a terminal would act on, or an editor lose: control characters, line separators and marks with no width. */
const INVISIBLE = /[^\P{Cc}\n]|[\p{Zl}\p{Zp}\p{Bidi_Control}\ufeff]/gu;

/** Text that a block can't hold safely: it has white space at its start, or at the end of a line, or empty lines at its end. */
const UNFIT_FOR_A_BLOCK = /^\s|[^\S\n](\n|$)|\n\n$/;

/** Compose takes more for a number than YAML does, such as `0X1F` and `1_0e3`. */
const NUMBER_LIKE = /^[-+]?(0[xob][\da-f_]+|(?=\.?[\d_])[\d_]*(\.[\d_]*)?(e[-+_\d]+)?)$/i;

/** The lists that are one command line. */
const COMMANDS: unknown[] = ['command', 'entrypoint', 'test'];

function needsQuotes(text: string): boolean {
  if (text.search(INVISIBLE) >= 0 || text === '<<' || NUMBER_LIKE.test(text)) return true;
  return text.includes('\n') && UNFIT_FOR_A_BLOCK.test(text);
}

function spaceOut(mapping: unknown): void {
  if (isMap(mapping)) for (const { key } of mapping.items.slice(1)) if (isScalar(key)) key.spaceBefore = true;
}

/** Quotes the values that a YAML 1.1 parser would misread, such as "no" (false) and "22:22" (a number). */
export function composeYaml(compose: object): string {
  const document = new Document(compose, { compat: 'yaml-1.1', aliasDuplicateObjects: false });
  visit(document, {
    Scalar(_, scalar) {
      if (typeof scalar.value === 'string' && needsQuotes(scalar.value)) scalar.type = Scalar.QUOTE_DOUBLE;
    },
    Pair(_, { key, value }) {
      if (!isScalar(key) || !isSeq(value)) return;
      if (COMMANDS.includes(key.value))
        value.flow = value.items.every((word) => isScalar(word) && !String(word.value).includes('\n'));
      if (key.value === 'ports') for (const port of value.items) if (isScalar(port)) port.type = Scalar.QUOTE_DOUBLE;
    },
  });
  spaceOut(document.contents);
  spaceOut(document.get('services'));
  return document
    .toString({ lineWidth: 0, flowCollectionPadding: false, doubleQuotedAsJSON: true })
    .replace(INVISIBLE, (character) => `\\u${character.charCodeAt(0).toString(16).padStart(4, '0')}`);
}
