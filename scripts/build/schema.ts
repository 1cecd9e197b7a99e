export async function buildSchema(): Promise<void> {}
