// Parses the agent's config file, with errors that give the line and column and never quote a value.
import {
  type Document,
  isAlias,
  isMap,
  isNode,
  isScalar,
  isSeq,
  Lexer,
  LineCounter,
  Parser,
  parseDocument,
  visit,
} from 'yaml';
import { InputError, messageOf } from '../../shared/util/errors.ts';
import { AgentConfig } from './schema.ts';

const MAX_NESTING = 16;

type Refuse = (offset: number, cause: string) => never;

/** Refuses deep nesting first, because the library parses recursively and is very slow on a file full of brackets. */
function checkNesting(text: string, lines: LineCounter, refuse: Refuse): void {
  const parser = new Parser(lines.addNewLine);
  for (const lexeme of new Lexer().lex(text)) {
    const fault = [...parser.next(lexeme)].find((token) => token.type === 'error');
    if (fault) refuse(fault.offset, 'not valid YAML: unexpected text; check the indentation and the quotes');
    if (parser.stack.length > MAX_NESTING)
      refuse(parser.offset, `nested deeper than the limit of ${MAX_NESTING} levels`);
  }
}

/** Refuses duplicate and unsafe keys. The library's own check for duplicates takes quadratic time. */
function checkKeys(document: Document, refuse: Refuse): void {
  visit(document, {
    Map(_key, map) {
      const seen = new Set<unknown>();
      for (const { key } of map.items) {
        const offset = (isNode(key) ? key : map).range?.[0] ?? 0;
        if (!isScalar(key) || key.value === '__proto__') refuse(offset, "this can't be a key");
        if (seen.has(key.value)) refuse(offset, `the key ${JSON.stringify(key.value)} is already set above`);
        seen.add(key.value);
      }
    },
  });
}

/** Finds the position of the key or item at `path`. If that isn't in the file, finds its nearest ancestor that is. */
function locate(document: Document, path: PropertyKey[]): { offset: number; isWritten: boolean } {
  let node: unknown = document.contents;
  let offset = document.contents?.range?.[0] ?? 0;
  for (const step of path) {
    if (isAlias(node)) node = node.resolve(document);
    const pair = isMap(node) ? node.items.find(({ key }) => isScalar(key) && key.value === step) : undefined;
    const written = isSeq(node) ? node.items[Number(step)] : pair?.key;
    if (!isNode(written)) return { offset, isWritten: false };
    offset = written.range?.[0] ?? offset;
    node = pair ? pair.value : written;
  }
  return { offset, isWritten: true };
}

function formatPath(path: PropertyKey[]): string {
  const steps = path.map((step) => (typeof step === 'number' ? `[${step}]` : `.${String(step).slice(0, 200)}`));
  return steps.length > 0 ? `${steps.join('').slice(1)}: ` : '';
}

/**
 * Cuts off the source text that ends some of the library's messages. It may be a secret that starts with `*`, `!` or
 * `|`.
 */
function withoutQuotation(message: string): string {
  return message.replace(/(: |(?<=escape sequence) ).*/s, '').slice(0, 200);
}

/** Parses YAML or JSON. Throws InputError. */
export function parseConfig(file: string, written: string): AgentConfig {
  const text = written.replace(/\r\n?/g, '\n');
  const lines = new LineCounter();
  lines.addNewLine(0);
  const refuse: Refuse = (offset, cause) => {
    const { line, col } = lines.linePos(offset);
    throw new InputError(`${file}:${line}:${col}: ${cause}`);
  };
  checkNesting(text, lines, refuse);
  const options = { schema: 'failsafe', merge: true, uniqueKeys: false, prettyErrors: false, resolveKnownTags: false };
  const document = parseDocument(text, { ...options, customTags: ['null'] });
  const [fault] = [...document.errors, ...document.warnings];
  if (fault?.code === 'MULTIPLE_DOCS') refuse(fault.pos[0], 'a second document starts here, and there can be only one');
  if (fault) refuse(fault.pos[0], `not valid YAML: ${withoutQuotation(fault.message)}`);
  checkKeys(document, refuse);
  let value: unknown;
  try {
    value = document.toJS();
  } catch (error) {
    refuse(0, `not valid YAML: ${withoutQuotation(messageOf(error))}`);
  }
  const parsed = AgentConfig.safeParse(value ?? {});
  if (parsed.success) return parsed.data;
  // A misspelt key also shows up as a missing key. The misspelling is the more useful of the two to report.
  const { issues } = parsed.error;
  const issue = issues.find(({ code }) => code === 'unrecognized_keys') ?? issues[0];
  const path = [...(issue?.path ?? []), ...(issue?.code === 'unrecognized_keys' ? issue.keys.slice(0, 1) : [])];
  const { offset, isWritten } = locate(document, path);
  const isMissing = !isWritten && issue?.code === 'invalid_type';
  return refuse(offset, formatPath(path) + (isMissing ? 'it is missing' : issue?.message));
}
