// The part of Go's templates that Swarm's users write. Whatever else stands between `{{` and `}}` is left as it is:
// under Compose such text belongs to the program in the container.

/** The values that templates can read. A template that needs a missing value stays unexpanded. */
export interface TemplateContext {
  Node?: { ID?: string; Hostname?: string; Platform?: { OS: string; Architecture: string } };
  Service?: { ID?: string; Name?: string; Labels?: Record<string, string> };
  Task?: { ID?: string; Name?: string; Slot?: string };
  /** Functions of one argument, such as `secret`, `config` and `env`. Their errors reach the caller. */
  functions?: Record<string, (argument: string) => string | undefined>;
}

type Value = string | object | undefined;

const MAX_ACTION_LENGTH = 500;
/** An action may not contain a brace, so that a text full of unclosed actions is still scanned in linear time. */
const ACTION = /\{\{(-\s)?([^{}]*?)(\s-)?\}\}/g;
const TOKEN = /"(?:[^"\\]|\\.)*"|`[^`]*`|[()|]|[^\s()|]+/g;
const FIELD = /^\$?\.(Node|Service|Task)\./;

function member(value: Value, key: string): Value {
  return typeof value === 'object' && Object.hasOwn(value, key) ? (value as Record<string, Value>)[key] : undefined;
}

function operand(token: string, context: TemplateContext): Value {
  if (FIELD.test(token)) return token.split('.').slice(1).reduce(member, context);
  if (/^`.*`$/s.test(token)) return token.slice(1, -1);
  return /^"([^\\]|\\["\\])*"$/.test(token) ? token.slice(1, -1).replace(/\\(.)/g, '$1') : undefined;
}

function call(name: string, values: Value[], { functions }: TemplateContext): Value {
  const [first, second] = values;
  if (name === 'index') {
    const isLookUp = values.length === 2 && typeof first === 'object' && typeof second === 'string';
    return isLookUp ? (member(first, second) ?? '') : undefined;
  }
  if (typeof first !== 'string' || values.some((value) => typeof value !== 'string')) return undefined;
  if (name === 'join') return values.slice(1).join(first);
  return values.length === 1 && functions && Object.hasOwn(functions, name) ? functions[name]?.(first) : undefined;
}

/** Evaluates tokens up to a closing bracket. As in Go, each command's result is the last argument of the next. */
function pipeline(tokens: string[], context: TemplateContext): Value {
  let piped: Value[] = [];
  for (let token: string | undefined = '|'; token === '|'; ) {
    const name = /^[a-z]+$/.test(tokens[0] ?? '') ? tokens.shift() : undefined;
    const values: Value[] = [];
    for (token = tokens.shift(); token !== undefined && token !== '|' && token !== ')'; token = tokens.shift()) {
      values.push(token === '(' ? pipeline(tokens, context) : operand(token, context));
    }
    values.push(...piped);
    piped = [name ? call(name, values, context) : values.length === 1 ? values[0] : undefined];
  }
  return piped[0];
}

function evaluate(action: string, context: TemplateContext): string | undefined {
  if (action.length > MAX_ACTION_LENGTH) return undefined;
  const tokens = [...(action.match(TOKEN) ?? [])];
  if (!tokens.some((token) => FIELD.test(token) || Object.hasOwn(context.functions ?? {}, token))) return undefined;
  const value = pipeline(tokens, context);
  if (tokens.length > 0) return undefined;
  if (typeof value !== 'object') return value;
  if (value !== context.Service?.Labels) return undefined;
  const pairs = Object.entries(value).sort(([left], [right]) => (left < right ? -1 : 1));
  return `map[${pairs.map((pair) => pair.join(':')).join(' ')}]`;
}

export function expandTemplates(text: string, context: TemplateContext): string {
  const pieces: string[] = [];
  let [doneTo, trimsNext] = [0, false];
  const literal = (end: number): string => (trimsNext ? text.slice(doneTo, end).trimStart() : text.slice(doneTo, end));
  for (const { 0: whole, 1: trimsBefore, 2: action = '', 3: trimsAfter, index } of text.matchAll(ACTION)) {
    const value = evaluate(action, context);
    if (value === undefined) continue;
    pieces.push(trimsBefore ? literal(index).trimEnd() : literal(index), value);
    [doneTo, trimsNext] = [index + whole.length, trimsAfter !== undefined];
  }
  return pieces.join('') + literal(text.length);
}

/** Whether the text has a template that names the node, the service or the task, expandable or not. */
export function hasTemplates(text: string): boolean {
  for (const [, , action = ''] of text.matchAll(ACTION))
    if (/(^|[\s($])\.(Node|Service|Task)\./.test(action)) return true;
  return false;
}
