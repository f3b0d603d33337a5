export { StatsObject } from "./admin/stats-object.js";
export { createGateway, type GatewayOptions } from "./gateway/create-gateway.js";
export { LimiterObject } from "./object/limiter-object.js";
export type { Policy } from "./policy/written.js";
