import policy from "../policy.toml";
import { createGateway } from "./worker.js";

export { LimiterObject, StatsObject } from "./worker.js";

export default createGateway(policy);
