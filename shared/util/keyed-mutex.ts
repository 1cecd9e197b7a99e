/** Runs async work one piece at a time for each key, in the order given. A failure doesn't block the work after it. */
export class KeyedMutex {
  private readonly lasts = new Map<string, Promise<unknown>>();

  take<Result>(key: string, work: () => Promise<Result>): Promise<Result> {
    const result = (this.lasts.get(key) ?? Promise.resolve()).then(work);
    const leave = (): unknown => this.lasts.get(key) === last && this.lasts.delete(key);
    const last: Promise<unknown> = result.then(leave, leave);
    this.lasts.set(key, last);
    return result;
  }

  isBusy(key: string): boolean {
    return this.lasts.has(key);
  }

  /** Waits for the work that has been given so far. */
  async settled(): Promise<void> {
    await Promise.all(this.lasts.values());
  }
}
