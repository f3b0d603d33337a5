// Cloudflare's prices on the paid plan in 2026, in dollars a million.

const WORKER_REQUESTS = 0.3;
const OBJECT_CALLS = 0.15;
const ROWS_WRITTEN = 1;

/** What one request takes. */
export interface Work {
  readonly calls: number;
  readonly rows: number;
}

/** Without the objects' duration and storage, which depend on the traffic's shape. */
export function dollarsAMillion({ calls, rows }: Work): string {
  return `$${(WORKER_REQUESTS + calls * OBJECT_CALLS + rows * ROWS_WRITTEN).toFixed(2)}`;
}
