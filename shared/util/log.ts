type LogMethod = (fields: object, message: string) => void;

/** The part of pino that the daemons use. Fields never hold a token, a secret or an environment value. */
export interface Log {
  debug: LogMethod;
  info: LogMethod;
  warn: LogMethod;
  error: LogMethod;
}
