import { readFileSync } from "node:fs";
import { Agent } from "node:http";
import { join } from "node:path";
import { afterAll, expect, test } from "vitest";
import { createLimiter, memoryStore } from "../../src/index.ts";
import { cli } from "../support/cli.js";
import { send, startGateway, startOrigin, stopAll } from "../support/runtime.js";

afterAll(stopAll);

const pathOf = (file) => join(process.env.CONFORMANCE_DIR, file);
const read = (file) => readFileSync(pathOf(file), "utf8");

test("a day of real traffic through the running gateway", { timeout: 300_000 }, async () => {
  const origin = await startOrigin((_, response) =>
    response.writeHead(200, { "X-From": "origin" }).end(),
  );
  const gateway = await startGateway(read("cases/live-policy.toml"), { ORIGIN: origin.url });
  const agent = new Agent({ keepAlive: true });
  const counts = {};
  for (const [, address, method, path] of read("data/access.log").matchAll(
    /^(\S+) .*?\] "([A-Z]+) (\/\S*) HTTP/gm,
  )) {
    const { status, headers } = await send(gateway.url, path, {
      agent,
      method,
      headers: { "CF-Connecting-IP": address },
    });
    const outcome = headers["x-from"] ?? status;
    counts[outcome] = (counts[outcome] ?? 0) + 1;
  }
  agent.destroy();
  expect(counts).toEqual({ origin: 2632, 429: 1926 });
  expect(origin.seen).toHaveLength(2632);
});

test("the same day, replayed", async () => {
  const { stdout } = await cli([
    "replay",
    pathOf("data/access.log"),
    "--policy",
    pathOf("cases/replay-policy.toml"),
    "--json",
  ]);
  expect(JSON.parse(stdout)).toMatchObject({
    requests: 4558,
    allowed: 3334,
    refused: 1224,
    skipped: 217,
    rules: [
      { name: "login", matched: 1558, refused: 1159, keysRefused: 7 },
      { name: "site", matched: 3399, refused: 65, keysRefused: 6 },
    ],
  });
});

test("a real trace of LLM calls", async () => {
  let now;
  const limits = ["130/min", { rate: "250000/min", unit: "tokens" }];
  const limiter = createLimiter({ store: memoryStore({ now: () => now }), name: "llm", limits });
  const totals = { calls: 0, admitted: 0, tokens: 0 };
  for (const row of read("data/llm-trace.csv").trim().split("\n").slice(1)) {
    const [time, context, generated] = row.split(",");
    now = Date.parse(`${time.slice(0, 23)}Z`);
    const tokens = Number(context) + Number(generated);
    totals.calls++;
    if (!(await limiter.limit("k", { cost: { tokens } })).allowed) continue;
    totals.admitted++;
    totals.tokens += tokens;
  }
  expect(totals).toEqual({ calls: 8819, admitted: 5168, tokens: 10_061_104 });
});

test.each(JSON.parse(read("cases/peer-vectors.json")))("$name", async ({ limit, steps }) => {
  let now;
  const limits = { rate: `${limit.count}/${limit.periodMs}ms`, burst: limit.burst };
  const limiter = createLimiter({ store: memoryStore({ now: () => now }), name: "peer", limits });
  for (const { atMs, cost, maxWaitMs, expect: expected } of steps) {
    now = Date.UTC(2026, 11, 25, 12, 34, 56, 789) + atMs;
    const method = cost === 0 ? "peek" : maxWaitMs === undefined ? "limit" : "reserve";
    const options = method === "reserve" ? { cost, maxWait: `${maxWaitMs}ms` } : { cost };
    expect(await limiter[method]("k", options)).toMatchObject(expected);
  }
});
