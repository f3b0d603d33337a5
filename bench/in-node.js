// The measurements that need no workerd. Each runs in a process of its own, named by its argument.

import { createLimiter, memoryStore } from "edge-sluice";
import { rateLimit } from "edge-sluice/hono";
import { Hono } from "hono";

const heapMb = () => {
  globalThis.gc();
  return process.memoryUsage().heapUsed / 2 ** 20;
};

const MEASUREMENTS = {
  async decisions() {
    const limiter = createLimiter({ store: memoryStore(), name: "bench", limits: "1_000_000/min" });
    const keys = Array.from({ length: 1000 }, (_, i) => `k${i}`);
    const start = performance.now();
    for (let i = 0; i < 2e6; i++) {
      if (!(await limiter.limit(keys[i % 1000])).allowed) throw new Error("A call was refused.");
    }
    return 2e9 / (performance.now() - start);
  },

  /** A third each of admissions, refusals and failures, so that every cache and the fallback fill. */
  async heap(keys) {
    const { apply } = await import("../dist/core/apply.js");
    const { EMPTY_LEDGER } = await import("../dist/core/ledger.js");
    const { packAnswers } = await import("../dist/core/wire.js");
    const blocked = { ...EMPTY_LEDGER, blockedUntil: Date.now() + 3_600_000 };
    const outage = new Error("down");
    let turn = 0;
    async function decide(...texts) {
      if (++turn % 3 === 0) throw outage;
      const [terms, calls] = texts.map((text) => JSON.parse(text));
      const ledger = turn % 3 === 1 ? EMPTY_LEDGER : blocked;
      const answers = calls.map((call) => apply(ledger, terms, call, Date.now()).answer);
      return packAnswers(answers, terms);
    }
    const store = { idFromName: (name) => name, get: () => ({ decide }) };
    const limiter = createLimiter({
      store,
      name: "bench",
      limits: "100/day",
      waitUntil() {},
      onError() {},
    });
    let most = 0;
    for (let i = 1; i <= keys; i++) {
      await limiter.reserve(`${i}`.padEnd(64, "k"));
      if (i % (keys / 20) === 0) most = Math.max(most, heapMb());
    }
    return most;
  },

  /** The time for a body, a queue and a path of some size, to compare with ten times that size. */
  async scaled(size) {
    const store = memoryStore({ now: () => 0 });
    const rule = {
      name: "bench",
      store,
      limits: "1_000_000/s",
      match: { path: "/a/*" },
      key: ["path", "body:k"],
    };
    const app = new Hono().use(rateLimit(rule)).all("*", (c) => c.text("ok"));
    const limiter = createLimiter({ store, name: "queue", limits: { rate: "1000/s", burst: 1 } });
    const body = `{"a":[${'{"k":"\\n"},'.repeat(size)}0],"k":"v"}`;
    const work = {
      body: () => app.request("/a", { method: "POST", body }),
      path: () =>
        app.request(`/a/${"%41/%2e%2e%2f".repeat(size)}`, { method: "POST", body: "k=v" }),
      waiters: async () => {
        const key = crypto.randomUUID();
        for (let i = 0; i < size; i++) await limiter.reserve(key, { maxWait: "5min" });
      },
    };
    const times = {};
    for (const [name, once] of Object.entries(work)) {
      await once();
      const start = performance.now();
      for (let i = 0; i < 5; i++) await once();
      times[name] = (performance.now() - start) / 5;
    }
    return times;
  },
};

const [name, size] = process.argv.slice(2);
console.log(JSON.stringify(await MEASUREMENTS[name](Number(size))));
