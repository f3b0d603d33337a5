export { LimiterObject, StatsObject } from "../../src/worker.ts";

export default { fetch: () => new Response(null, { status: 404 }) };
