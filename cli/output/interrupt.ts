import type { Output } from './output.ts';

/** Runs `work`. If the user presses Ctrl-C meanwhile, this says what becomes of the change, and the process ends. */
export async function withInterruptNotice<Result>(
  { output }: { output: Output },
  notice: () => string,
  work: () => Promise<Result>,
): Promise<Result> {
  const interrupted = (): void => {
    // A terminal has just echoed "^C" on this line.
    output.printStderr(output.stderr.isTTY ? `\n${notice()}` : notice());
    // The process ends by the signal, so that a shell script which runs it stops too.
    process.removeAllListeners('SIGINT').kill(process.pid, 'SIGINT');
  };
  // Of nested calls, the innermost speaks.
  process.prependOnceListener('SIGINT', interrupted);
  try {
    return await work();
  } finally {
    process.off('SIGINT', interrupted);
  }
}

/** Sends the request that begins a move, failover or restore. The manager may act on it though its answer is never seen. */
export function whileAsking<Answer>(
  session: { output: Output },
  what: string,
  send: () => Promise<Answer>,
): Promise<Answer> {
  const notice = `The ${what} may have begun: it goes on if the manager had the request. "berth events" will tell.`;
  return withInterruptNotice(session, () => notice, send);
}
