export async function buildDashboard(): Promise<void> {}
