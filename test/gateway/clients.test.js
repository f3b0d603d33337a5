// Other people's clients and parsers, against the running gateway.

import got from "got";
import { parseList } from "structured-headers";
import { Agent, RetryAgent, request } from "undici";
import { afterAll, beforeAll, expect, test } from "vitest";
import { startGateway, stopAll } from "../support/runtime.js";

afterAll(stopAll);

let gateway;
beforeAll(async () => {
  const limits = [
    { rate: "0.5/s", name: 'a "b" \\ é' },
    "3/250ms",
    { quota: "1_000_000_000_000/day" },
    { concurrent: 7 },
  ];
  const rules = [
    { name: "slow", match: { path: "/slow/*" }, key: "path", limits: "1/2s" },
    { name: "odd, name;", match: { path: "/odd" }, limits },
  ];
  gateway = await startGateway({ rules }, { ORIGIN: "demo" });
});

test.concurrent("got obeys Retry-After, and its one retry passes", async () => {
  const url = `${gateway.url}/slow/got`;
  await got(url);
  expect(await got(url, { retry: { limit: 1 } })).toMatchObject({ statusCode: 200, retryCount: 1 });
});

test.concurrent("undici's retry agent does the same", async () => {
  const url = `${gateway.url}/slow/undici`;
  const agent = new Agent();
  const dispatcher = new RetryAgent(agent, { maxRetries: 1, minTimeout: 1 });
  await (await request(url, { dispatcher })).body.dump();
  const refused = await request(url, { dispatcher: agent });
  await refused.body.dump();
  const retried = await request(url, { dispatcher });
  await retried.body.dump();
  expect([refused.statusCode, retried.statusCode]).toEqual([429, 200]);
  await dispatcher.close();
});

test("an independent parser reads our structured headers", async () => {
  const { headers } = await gateway.fetch("/odd");
  const items = (name) =>
    parseList(headers.get(name)).map(([item, parameters]) => [
      item,
      Object.fromEntries(parameters),
    ]);
  expect(items("RateLimit-Policy")).toEqual([
    ['odd, name;.a "b" \\ %C3%A9', { q: 1, w: 2 }],
    ["odd, name;.rate-requests-250ms", { q: 12, w: 1 }],
    ["odd, name;.quota-requests-day", { q: 1e12, w: 86_400 }],
    ["odd, name;.concurrent-requests", { q: 7, qu: "concurrent-requests" }],
  ]);
  expect(items("RateLimit").map(([, { r }]) => r)).toEqual([0, 2, 1e12 - 1, 6]);
  expect(items("RateLimit")[0][1].t).toBe(2);
});
