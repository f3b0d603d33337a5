import { createGateway } from "edge-sluice/worker";
import policy from "./policy.toml";

export { LimiterObject } from "edge-sluice/worker";

// This stands in for your login form's handler.
async function logIn(request: Request): Promise<Response> {
  const isRight = new URLSearchParams(await request.text()).get("password") === "example";
  return new Response(isRight ? "Welcome.\n" : "Wrong password.\n", {
    status: isRight ? 200 : 401,
  });
}

export default createGateway(policy, { origin: logIn });
