import { Composer, CST, type Document, type ErrorCode, Lexer, LineCounter, Parser } from 'yaml';
import { InputError } from '../../../shared/util/errors.ts';
import { LIMITS } from '../limits.ts';
import { formatPlace, type Place } from '../tree.ts';
import type { Source } from './text.ts';

export const TOO_DEEP = `nested deeper than the limit of ${LIMITS.nesting} levels`;

/** Our wording for the YAML parser's errors. Its own messages can quote the line, which may hold a password. */
const CAUSES: Partial<Record<ErrorCode, string>> = {
  BAD_DQ_ESCAPE: 'unknown escape in double quotes; double the backslash, or use single quotes',
  BAD_INDENT: 'wrong indentation, or a bracket that is never closed',
  BAD_SCALAR_START: 'a value that starts with this character needs quotes',
  BLOCK_AS_IMPLICIT_KEY: 'wrong indentation, or a value with ": " in it that needs quotes',
  BLOCK_IN_FLOW: "an indented block can't be inside [ ] or { }",
  MISSING_CHAR: 'a closing quote, a bracket, a comma, a "-" or a ":" is missing, or the indentation is wrong',
  MULTILINE_IMPLICIT_KEY: 'a key lacks its ": ", or the indentation is wrong',
  TAB_AS_INDENT: 'a tab is used to indent; use spaces',
};

interface Syntax {
  documents: Document.Parsed[];
  place(offset: number): Place;
  /** The first syntax error, as a message. */
  fault?: string | undefined;
}

/** The file's YAML documents as written: aliases are not expanded, and every scalar is text. */
export function parseSyntax(source: Source): Syntax {
  const syntax = parseWith(lenientLexer(), source);
  if (!syntax.fault) return syntax;
  // The strict lexer gives the better error: it names the line of an unclosed quote or bracket, not some line far
  // below.
  throw new InputError(parseWith(new Lexer(), source).fault ?? syntax.fault);
}

/** The parser's stack also holds the document and the scalar being read. */
const MAX_STACK = LIMITS.nesting + 2;

function parseWith(lexer: Lexer, { file, text }: Source): Syntax {
  const lines = new LineCounter();
  lines.addNewLine(0);
  const place = (offset: number): Place => {
    const { line, col } = lines.linePos(offset);
    return { file, line, column: col };
  };
  const parser = new Parser(lines.addNewLine);
  const tokens: CST.Token[] = [];
  for (const lexeme of lexer.lex(text)) {
    tokens.push(...parser.next(lexeme));
    // The depth is checked as it grows, because the library unwinds its stack by recursion and would overflow.
    if (parser.stack.length > MAX_STACK) {
      return { documents: [], place, fault: `${formatPlace(place(parser.offset))}: ${TOO_DEEP}` };
    }
    if (lexeme === CST.FLOW_END || tokens.at(-1)?.type === 'error') break;
  }
  const documents = compose([...tokens, ...parser.end()]);
  const error = documents.find(({ errors }) => errors.length > 0)?.errors[0];
  if (!error) return { documents, place };
  const cause = CAUSES[error.code] ?? 'unexpected text; check the indentation and the quotes';
  return { documents, place, fault: `${formatPlace(place(error.pos[0]))}: not valid YAML: ${cause}` };
}

function compose(tokens: CST.Token[]): Document.Parsed[] {
  // The library makes an Error for every fault, and a stack trace for each of a million takes most of a minute.
  const { stackTraceLimit } = Error;
  Error.stackTraceLimit = 0;
  try {
    // The library's check for repeated keys takes quadratic time, so yaml.ts checks them instead.
    const options = { schema: 'failsafe', resolveKnownTags: false, uniqueKeys: false, strict: false };
    return [...new Composer(options).compose(tokens)];
  } finally {
    Error.stackTraceLimit = stackTraceLimit;
  }
}

type Step = () => Generator<string, unknown>;

/** The part of the library's lexer that decides how far a line must be indented. It has no option for that. */
interface LexerState {
  indentNext: number;
  parseQuotedScalar: Step;
  parseFlowCollection: Step;
}

/**
 * YAML wants the later lines of a quoted text or of `[ … ]` indented below their key. Compose's parser doesn't
 * care, so working files break that rule. This lexer doesn't have it.
 */
function lenientLexer(): Lexer {
  const lexer = new Lexer();
  const state = lexer as unknown as LexerState;
  for (const name of ['parseQuotedScalar', 'parseFlowCollection'] as const) {
    const strict = state[name];
    state[name] = function* (): Generator<string, unknown> {
      const required = state.indentNext;
      state.indentNext = 0;
      const next = yield* strict.call(lexer);
      state.indentNext = required;
      return next;
    };
  }
  return lexer;
}
