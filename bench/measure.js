import { execFile } from "node:child_process";
import { Agent } from "node:http";
import { setTimeout as sleep } from "node:timers/promises";
import { fileURLToPath } from "node:url";
import { promisify } from "node:util";
import { MARGIN_LIFE_MS } from "../dist/object/write-ahead.js";
import { send, startWorkers } from "../test/support/runtime.js";

export const run = promisify(execFile);
export const besideHere = (file) => fileURLToPath(new URL(file, import.meta.url));
export const percentile = (values, share) =>
  values.toSorted((a, b) => a - b)[Math.floor(share * values.length)];

const WARM_UP_SECONDS = 6;
const SECONDS = 2;

async function wrk(url, { connections, keys }, seconds) {
  const options = ["-t1", `-c${connections}`, `-d${seconds}s`, "--timeout=20s"];
  const script = ["-s", besideHere("keys.lua"), `${url}/api/items`, "--", String(keys)];
  const { stdout } = await run("wrk", [...options, ...script]).catch((error) => {
    throw error.code === "ENOENT"
      ? new Error("The benchmark needs wrk: apt-get install wrk")
      : error;
  });
  return JSON.parse(stdout.trim().split("\n").at(-1));
}

/** `wrk` cannot stop at a count. A new object takes milliseconds, so Node keeps up with ease. */
async function eachKeyOnce(url, { connections, keys }) {
  const agent = new Agent({ keepAlive: true });
  const latencies = [];
  const start = performance.now();
  let next = 0;
  async function connection() {
    while (next < keys) {
      const sentAt = performance.now();
      await send(url, "/api/items", { agent, headers: { "X-Key": `new${next++}` } });
      latencies.push(performance.now() - sentAt);
    }
  }
  await Promise.all(Array.from({ length: connections }, connection));
  const perSecond = (1000 * keys) / (performance.now() - start);
  agent.destroy();
  return {
    perSecond,
    p50Ms: percentile(latencies, 0.5),
    p99Ms: percentile(latencies, 0.99),
    failures: 0,
  };
}

/** Starts a Worker on empty storage, and warms it up. A round throws at a wrong answer. */
export async function startContender(worker, load, isLimited) {
  const runtime = await startWorkers([worker]);
  const counts = async () => (await runtime.fetch("/counts")).json();
  const startedAt = Date.now();
  await wrk(
    runtime.url,
    load.isNewKeys ? { ...load, keys: 100 } : load,
    load.isNewKeys ? 2 : WARM_UP_SECONDS,
  );
  // The warm-up's busy keys still owe their exact figures, which are not the new keys' rows.
  if (load.isNewKeys) await sleep(MARGIN_LIFE_MS + 500);

  async function round() {
    const before = await counts();
    const speed = await (load.isNewKeys ? eachKeyOnce : wrk)(runtime.url, load, SECONDS);
    const after = await counts();
    const { requests, admitted } = after;
    const errors = after.failed + after.reported + speed.failures;
    // A rate refills steadily, and the others' fixed windows all at once.
    const minutes = (Date.now() - startedAt) / 60_000;
    const refill = Math.ceil(load.count * (isLimited === "exactly" ? minutes : Math.ceil(minutes)));
    const [least, most] =
      load.isFlood && isLimited ? [load.count, load.count + refill] : [requests, requests];
    if (errors > 0 || admitted < least || admitted > most) {
      throw new Error(
        `${load.name}: admitted ${admitted}, not ${least} to ${most}, with ${errors} errors`,
      );
    }
    const each = (name) => (after[name] - before[name]) / (requests - before.requests);
    return { ...speed, calls: each("calls"), rows: each("rows") };
  }
  return { round, stop: runtime.stop };
}
