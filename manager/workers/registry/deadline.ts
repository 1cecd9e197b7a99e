/** A race as well as a signal, because a name lookup can't be aborted. */
export async function within<T>(ms: number, late: string, work: (signal: AbortSignal) => Promise<T>): Promise<T> {
  const abort = new AbortController();
  let timer: NodeJS.Timeout | undefined;
  const deadline = new Promise<never>((_, reject) => {
    timer = setTimeout(() => reject(new Error(late)), ms);
  });
  try {
    return await Promise.race([deadline, work(abort.signal)]);
  } finally {
    clearTimeout(timer);
    abort.abort();
  }
}
