/** The wait before a retry: `firstMs` for the first retry (number 0), doubling for each later one, up to `maxMs`. */
export function backOffMs(retry: number, firstMs: number, maxMs: number): number {
  return Math.min(firstMs * 2 ** retry, maxMs);
}
