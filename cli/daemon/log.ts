// A daemon's log. It loads pino, so commands reach this file only through `import()`.
import { pino } from 'pino';
import type { Log } from '../../shared/util/log.ts';
import { isTerminal, type Output } from '../output/output.ts';
import { printable, withoutTokens } from '../output/text.ts';

function fieldText(value: unknown): string {
  return typeof value === 'string' && /^[^\s"]+$/.test(value) ? value : JSON.stringify(value);
}

function readable(jsonLine: string): string {
  const { time, level, msg, ...fields } = JSON.parse(jsonLine);
  const clockTime = new Date(time).toTimeString().slice(0, 8);
  const pairs = Object.entries(fields).map(([key, value]) => ` ${key}=${fieldText(value)}`);
  return `${clockTime} ${String(level).toUpperCase().padEnd(5)} ${msg}${pairs.join('')}`;
}

/** Logs to stderr: readable lines on a terminal, and JSON lines anywhere else or with `--json`. */
export function createLog(output: Output, level: string): Log {
  const render = isTerminal(output.stderr) && !output.json ? readable : (line: string): string => line.trimEnd();
  return jsonLog(level, (line) => output.stderr.write(`${printable(withoutTokens(render(line)))}\n`));
}

function jsonLog(level: string, write: (line: string) => void): Log {
  return pino<never>(
    {
      level,
      base: null,
      timestamp: pino.stdTimeFunctions.isoTime,
      formatters: { level: (label) => ({ level: label }) },
      serializers: { error: pino.stdSerializers.err },
    },
    { write },
  );
}
