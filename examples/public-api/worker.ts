import { createGateway } from "edge-sluice/worker";
import type { Context } from "hono";
import policy from "./policy.toml";

export { LimiterObject } from "edge-sluice/worker";

// These two stand in for your token database and your API.
const ACCOUNTS = new Map([["Bearer example-token", "account-1"]]);

function api(request: Request): Response {
  const headers = { ETag: '"v1"' };
  const isFresh = request.headers.get("If-None-Match") === headers.ETag;
  return isFresh ? new Response(null, { status: 304, headers }) : Response.json([], { headers });
}

const account = (c: Context) => ACCOUNTS.get(c.req.header("Authorization") ?? "");

export default createGateway(policy, {
  origin: api,
  sources: { account, plan: (c) => account(c) && "user" },
});
