import { pino } from 'pino';
import type { Log } from '../../shared/util/log.ts';

export function jsonLog(level: string, write: (line: string) => void): Log {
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
