// What must survive concurrency, restarts and kill -9.

import { readdirSync, readFileSync } from "node:fs";
import { join } from "node:path";
import { afterEach, expect, test } from "vitest";
import { atOnce, countStatuses } from "../support/calls.js";
import {
  FROZEN_CLOCK,
  gatewaySource,
  sqlite,
  startGateway,
  startOrigin,
  startWorkers,
  stopAll,
} from "../support/runtime.js";

afterEach(stopAll);

test("500 simultaneous requests through two Workers admit exactly 100, and a restart forgets none", async () => {
  const origin = await startOrigin();
  const source = gatewaySource({ rules: [{ name: "day", limits: "100/day", timeout: "30s" }] });
  const bindings = { ORIGIN: origin.url };
  const workers = [
    { source, bindings },
    { source, bindings, durableObjects: { LIMITER: sqlite("LimiterObject", "worker-0") } },
  ];
  const first = await startWorkers(workers);
  const responses = await atOnce(500, (i) => fetch(first.urls[i % 2]));
  expect(await countStatuses(responses)).toEqual({ 200: 100, 429: 400 });
  expect(origin.seen).toHaveLength(100);

  await first.stop();
  const second = await startWorkers(workers, first);
  expect((await second.fetch("/")).status).toBe(429);
});

test("a deploy with a higher count lets only the difference through", async () => {
  const deploy = (limits, earlier) =>
    startGateway({ rules: [{ name: "day", limits }] }, { ORIGIN: "demo" }, earlier);
  const first = await deploy("10/day");
  await countStatuses(await atOnce(10, () => first.fetch("/")));
  await first.stop();
  const second = await deploy("20/day", first);
  expect(await countStatuses(await atOnce(15, () => second.fetch("/")))).toEqual({
    200: 10,
    429: 5,
  });
});

const LIBRARY_OVER_HTTP = `${FROZEN_CLOCK}
  import { createLimiter } from "edge-sluice";
  export { LimiterObject } from "edge-sluice/worker";
  export default {
    async fetch(request, env, ctx) {
      const [limits, method, ...args] = await request.json();
      const options = { name: "crash", limits, plans: { pro: "5/s" }, onFailure: "closed", timeout: "30s" };
      const limiter = createLimiter({ ...options, store: env.LIMITER, waitUntil: (work) => ctx.waitUntil(work) });
      return Response.json((await limiter[method](...args)) ?? null);
    },
  };`;

test("kill -9 under load, 20 times, forgets nothing that a client was told", {
  timeout: 300_000,
}, async () => {
  const CONNECTIONS = 4;
  const kinds = {
    rate: { limits: "100000/366d", capacity: 100_000, mayLose: 10_000 },
    quota: { limits: { quota: "100000/month" }, capacity: 100_000, mayLose: 100 },
    window: { limits: { window: "1000/day" }, capacity: 1000, mayLose: 0 },
    slots: { limits: { concurrent: 1000, lease: "1h" }, capacity: 1000, mayLose: 0 },
  };
  let runtime = await startWorkers([{ source: LIBRARY_OVER_HTTP }]);
  const call = async (...body) =>
    (await runtime.fetch("/", { method: "POST", body: JSON.stringify(body) })).json();
  let marginsCharged = 0;

  for (let round = 0; round < 20; round++) {
    const told = { rate: 0, quota: 0, window: 0, slots: 0, blocked: [], assigned: [] };
    const loops = Object.entries(kinds).flatMap(([kind, { limits }]) =>
      Array(CONNECTIONS).fill(async () => {
        if ((await call(limits, "reserve", `${kind}-${round}`)).allowed) told[kind]++;
      }),
    );
    for (const [list, method, argument] of [
      ["blocked", "block", "1h"],
      ["assigned", "assign", { plan: "pro" }],
    ]) {
      loops.push(async (i) => {
        await call("1/s", method, `${list}-${round}-${i}`, argument);
        told[list].push(`${list}-${round}-${i}`);
      });
    }
    let answers = 0;
    await Promise.allSettled(
      loops.map(async (step) => {
        for (let i = 0; i < 1000; i++) {
          await step(i);
          if (++answers === 200 + 7 * round) process.kill(runtime.pid, "SIGKILL");
        }
      }),
    );
    await runtime.stop();
    runtime = await startWorkers([{ source: LIBRARY_OVER_HTTP }], runtime);

    for (const [kind, { limits, capacity, mayLose }] of Object.entries(kinds)) {
      const used = capacity - (await call(limits, "peek", `${kind}-${round}`)).remaining;
      expect(told[kind]).toBeGreaterThan(0);
      expect(used, `${kind} in round ${round}`).toBeGreaterThanOrEqual(told[kind]);
      // The clock stands still, so a second of the key's traffic is all of it.
      const decided = told[kind] + CONNECTIONS;
      expect(used).toBeLessThanOrEqual(decided + Math.min(mayLose, decided));
      if (used > decided) marginsCharged++;
    }
    for (const key of told.blocked) expect((await call("1/s", "peek", key)).reason).toBe("blocked");
    for (const key of told.assigned) expect((await call("1/s", "peek", key)).plan).toBe("pro");
  }
  expect(marginsCharged, "some kills fell while a key was writing ahead").toBeGreaterThan(0);
});

test("500 keys that are used once and left have their storage deleted", async () => {
  const source = `${FROZEN_CLOCK}
    import { createLimiter } from "edge-sluice";
    import { LimiterObject as Real } from "edge-sluice/worker";
    import { keyId } from "./dist/limiter/key-id.js";
    export class LimiterObject extends Real {
      async ring() {
        const before = [...this.ctx.storage.kv.list()].length + " row, alarm " + !!(await this.ctx.storage.getAlarm());
        await this.alarm();
        return before + "; " + [...this.ctx.storage.kv.list()].length + " rows, alarm " + (await this.ctx.storage.getAlarm());
      }
    }
    export default {
      async fetch(request, env) {
        const keys = Array.from({ length: 500 }, (_, i) => "k" + i);
        const limiter = createLimiter({ store: env.LIMITER, name: "once", limits: "10/min", timeout: "30s" });
        for (const key of keys) await limiter.limit(key);
        now += 6000;
        return Response.json(await Promise.all(keys.map((key) => env.LIMITER.getByName(keyId("once", key)).ring())));
      },
    };`;
  const runtime = await startWorkers([{ source }]);
  expect(await (await runtime.fetch("/")).json()).toEqual(
    Array(500).fill("1 row, alarm true; 0 rows, alarm null"),
  );
});

test("no key, token or secret appears in storage, logs or responses", async () => {
  const rules = [
    { name: "token", key: "bearer", limits: "2/day" },
    {
      name: "login",
      key: ["header:x-api-key", "body:email", "query:k"],
      limits: "1/day",
      blockFor: "1h",
    },
    { name: "custom", key: "custom:account", limits: "9/day" },
  ];
  const options = `{ sources: { account(c) { throw new Error("no account " + c.req.header("x-api-key")); } } }`;
  const gone = await startOrigin();
  gone.stop();
  const bindings = { ORIGIN: gone.url, ADMIN_TOKEN: "hush-admin", ORIGIN_SECRET: "hush-origin" };
  const gateway = await startWorkers([{ source: gatewaySource({ rules }, options), bindings }]);
  const asClient = {
    method: "POST",
    headers: { Authorization: "Bearer hush-bearer", "X-Api-Key": "hush-key" },
    body: "email=hush-email",
  };
  const asAdmin = (body) => ({
    method: body ? "POST" : "GET",
    headers: { Authorization: "Bearer hush-admin" },
    body,
  });
  const requests = [
    ...Array(3).fill(["/?k=hush-query", asClient]),
    ["/?k=hush-1&k=hush-2", asClient],
    ["/_sluice/api/rules", asClient],
    ["/_sluice/api/rules/token/block", asAdmin('{"key":"hush-bearer","for":"1h"}')],
    ["/_sluice/api/rules/login/peek", asAdmin('{"key":"hush-bearer"}')],
    ["/_sluice/api/rules/token/peek", asAdmin('{"key":hush-bearer}')],
    ...["api/stats", "api/rules", "metrics"].map((path) => [`/_sluice/${path}`, asAdmin()]),
  ];
  const [statuses, texts] = [[], []];
  for (const [path, init] of requests) {
    const response = await gateway.fetch(path, init);
    statuses.push(response.status);
    texts.push(JSON.stringify([...response.headers]), await response.text());
  }
  expect(statuses).toEqual([502, 429, 429, 400, 401, 200, 400, 400, 200, 200, 200]);
  await gateway.stop();

  const files = readdirSync(gateway.storageDir, { recursive: true, withFileTypes: true }).filter(
    (entry) => entry.isFile(),
  );
  const stored = files
    .map((file) => file.name + readFileSync(join(file.parentPath, file.name), "latin1"))
    .join();
  expect(stored).toContain("rate-requests-86400s");
  expect(gateway.log()).toContain("edge-sluice");
  expect(
    [...texts, gateway.log(), stored.replaceAll("\0", "")].filter((text) => text.includes("hush")),
  ).toEqual([]);
});
