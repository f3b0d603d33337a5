import { afterEach, beforeEach, expect, test, vi } from "vitest";
import { createLimiter, memoryStore } from "../../src/index.ts";
import { atOnce } from "../support/calls.js";

beforeEach(() => vi.useFakeTimers({ now: 0 }));
afterEach(() => vi.useRealTimers());

const upstream = () =>
  createLimiter({ store: memoryStore(), name: "upstream", limits: { rate: "10/s", burst: 1 } });

test("500 callers each proceed at their turn, in order", async () => {
  const limiter = upstream();
  const times = atOnce(500, () => limiter.wait("k", { maxWait: "60s" }).then(Date.now));
  await vi.runAllTimersAsync();
  expect(await times).toEqual(Array.from({ length: 500 }, (_, i) => i * 100));
});

test("sleepers do not proceed during a new block, and are still spaced out after it", async () => {
  const limiter = upstream();
  const proceeded = atOnce(20, async (index) => {
    const { delayMs } = await limiter.wait("k", { maxWait: "60s" });
    if (index === 4) await limiter.block("k", "10s");
    expect(delayMs).toBe(Date.now());
    return delayMs;
  });
  await vi.runAllTimersAsync();
  const expected = Array.from({ length: 20 }, (_, i) => (i < 5 ? i * 100 : 9900 + i * 100));
  expect(await proceeded).toEqual(expected);
});

test("a sleeper is refused if a new block outlasts its maxWait, and pays nothing", async () => {
  const limiter = upstream();
  await limiter.limit("k");
  const waiting = limiter.wait("k", { maxWait: "1s" }).catch((error) => error.decision);
  await limiter.block("k", "1min");
  await vi.runAllTimersAsync();
  expect(await waiting).toMatchObject({ reason: "blocked", remaining: 1 });
});

test("an abort wakes a sleeper at once, and gives its turn back", async () => {
  const limiter = upstream();
  await limiter.limit("k");
  const controller = new AbortController();
  const waiting = limiter.wait("k", { maxWait: "1s", signal: controller.signal });
  await vi.advanceTimersByTimeAsync(40);
  controller.abort(new Error("stop"));
  await expect(waiting).rejects.toThrow("stop");
  expect(vi.getTimerCount()).toBe(0);
  expect((await limiter.reserve("k", { maxWait: "1s" })).delayMs).toBe(60);
});

test("a signal that has already aborted charges nothing", async () => {
  const limiter = upstream();
  await expect(limiter.limit("k", { signal: AbortSignal.abort("no") })).rejects.toBe("no");
  expect((await limiter.peek("k")).remaining).toBe(1);
});
