import { createGateway } from "edge-sluice/worker";
import policy from "../policy.toml";

export { LimiterObject, StatsObject } from "edge-sluice/worker";

export default createGateway(policy);
