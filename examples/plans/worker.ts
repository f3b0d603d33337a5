import { createLimiter } from "edge-sluice";
import { rateLimit } from "edge-sluice/hono";
import { type Context, Hono } from "hono";
import { bearerAuth } from "hono/bearer-auth";

export { LimiterObject } from "edge-sluice/worker";

type Env = { Bindings: { LIMITER: DurableObjectNamespace; WEBHOOK_SECRET: string } };

// This stands in for your database. Both keys share their account's limits.
const ACCOUNTS = new Map([
  ["key-a", "account-1"],
  ["key-b", "account-1"],
]);
const accountOf = (c: Context) => ACCOUNTS.get(c.req.header("X-Api-Key") ?? "");

const accounts = {
  name: "account",
  limits: ["25/s", { quota: "1000/day" }],
  plans: { paid: "100/s" },
} as const;

const perRoute = rateLimit({
  name: "route",
  key: ["custom:account", "route"],
  sources: { account: accountOf },
  limits: "25/s",
});

const app = new Hono<Env>();
app.use("/v1/*", rateLimit({ ...accounts, key: accountOf, onMissingKey: "reject" }), perRoute);
app.get("/v1/charges/:id", (c) => c.json({ charge: c.req.param("id") }));
app.get("/v1/customers", (c) => c.json([]));

app.post(
  "/webhooks/upgrade/:account",
  (c, next) => bearerAuth<Env>({ token: c.env.WEBHOOK_SECRET })(c, next),
  async (c) => {
    const limiter = createLimiter({ ...accounts, store: c.env.LIMITER });
    await limiter.assign(c.req.param("account"), { plan: "paid" });
    return c.body(null, 204);
  },
);

export default app;
