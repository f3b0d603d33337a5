// A user's Worker. It must compile, and every line that is marked must not.

import { createLimiter, type LimiterOptions, type Limits, memoryStore } from "edge-sluice";
import { type RateLimitOptions, rateLimit } from "edge-sluice/hono";
import { createGateway, type Policy } from "edge-sluice/worker";
import { type Context, Hono } from "hono";

export { LimiterObject } from "edge-sluice/worker";

type Env = { LIMITER: DurableObjectNamespace; RATE: string };

const app = new Hono<{ Bindings: Env }>();
app.use("/api/*", rateLimit({ name: "api", limits: "2/min" }));
app.get("/api/left", (c) => c.json(c.get("rateLimit").decision.remaining));
export default app;

export async function valid(env: Env, count: number, limits: Limits, policy: Policy) {
  const store = env.LIMITER;
  const shared = {
    name: "a",
    limits: ["25/s", { quota: "1_000/Month" }],
    blockFor: "1.5 h",
  } as const;
  const widened = { name: "a", store: memoryStore(), limits: [{ rate: "1/s", burst: 2 }, "5/min"] };
  const typed: LimiterOptions = { ...shared, store };
  for (const options of [widened, typed]) createLimiter(options);
  createLimiter({ name: "a", store, limits: [env.RATE, `${count}/min`], timeout: env.RATE });
  createLimiter({
    name: "a",
    store,
    limits,
    plans: { 1: [], pro: [{ concurrent: 2, lease: "5s" }] },
  });
  const limiter = createLimiter({
    ...shared,
    store,
    plans: { a: ["0.5/s", "5/15min", "100 per minute", "10r/s", { window: "3 / 250ms" }] },
    onError: (error) => error.message,
  });
  await limiter.settle(await limiter.reserve("k"), { tokens: 1 });
  await limiter.wait("k", { maxWait: "5s", cost: { tokens: count }, signal: AbortSignal.abort() });
  await limiter.assign("k", { limits: "5/s", for: "30d" });
  await limiter.assign("k", null);
  await limiter.block("k", `${count}s`);

  const options: RateLimitOptions = { ...shared, key: env.RATE };
  rateLimit(options);
  rateLimit({
    ...shared,
    match: [{ path: ["/a"], headers: { "X-A": true } }],
    key: (c) => c.req.header("X-Key"),
    plan: async (c: Context<{ Bindings: Env }>) => c.env.RATE,
    cost: { tokens: { default: 1, methods: { POST: 5 }, response: ["body:a"] } },
    sources: { account: (c) => c.req.path },
    respond: (c, decision) => c.json(decision, 429),
  });
  createGateway(policy, { origin: app });
  createGateway(env.RATE, { origin: (request: Request, _env: Env) => fetch(request) });
  createGateway({
    cors: { origins: "*" },
    rules: [shared, { ...shared, key: ["ip", "body:a.b"] }],
  });
}

export async function invalid(store: DurableObjectNamespace) {
  // @ts-expect-error
  createLimiter({ name: "a", store, limits: "10/sek" });
  // @ts-expect-error
  createLimiter({ name: "a", store, limits: ["1/s", "1,000/h"] });
  // @ts-expect-error
  createLimiter({ name: "a", store, limits: { quota: "5/15min" } });
  // @ts-expect-error
  createLimiter({ name: "a", store, limits: { rate: "1/s", brust: 2 } });
  // @ts-expect-error
  createLimiter({ name: "a", store, limits: [], plans: { pro: "10/bananas" } });
  // @ts-expect-error
  createLimiter({ name: "a", store, limits: [], blockfor: "1h" });
  // @ts-expect-error
  createLimiter({ name: "a", store, limits: [], timeout: "2" });
  // @ts-expect-error
  await createLimiter({ name: "a", store, limits: [] }).wait("k", {});
  // @ts-expect-error
  await createLimiter({ name: "a", store, limits: [] }).block("k", "1 hor");
  // @ts-expect-error
  rateLimit({ name: "a", limits: "10/sek", key: (c) => c.req.path });
  // @ts-expect-error
  rateLimit({ name: "a", limits: "1/s", key: "beaer" });
  // @ts-expect-error
  rateLimit({ name: "a", limits: "1/s", match: { method: "GET" } });
  // @ts-expect-error
  createGateway({ rules: [{ name: "a", limits: "1/s", maxwait: "1s" }] });
}
