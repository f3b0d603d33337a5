import { createLimiter } from "../../src/index.ts";
import { written } from "../support/model.js";
import { seededRandom } from "../support/random.js";
import { excessAdmitted, excessLost } from "./audit.js";
import { namespaceFor, Scheduler, SimulatedObject } from "./world.js";

/** Shortly before the hour, so that runs cross into a new quota period. */
const START = Date.UTC(2026, 11, 25, 9, 59, 57);
const TRAFFIC_MS = 6000;

/** Two versions of a policy. The second has other counts under the same names. */
function policies(random) {
  const kinds = random.pick([
    ["rate"],
    ["rate"],
    ["quota"],
    ["rate", "quota"],
    ["window"],
    ["rate", "window", "concurrent"],
  ]);
  const sizes = { rate: [10, 150], quota: [20_000, 30_000], window: [3, 30], concurrent: [2, 20] };
  const version = () =>
    kinds.map((kind) => ({
      kind,
      unit: kind === "quota" ? "tokens" : "requests",
      periodMs: 1000,
      count: random.pick([3, 7, 20, 60, 150]),
      capacity: random.int(...sizes[kind]),
    }));
  return [version(), version()];
}

/** Runs one seed. Returns what went wrong, if anything, and what the run exercised. */
export async function simulate(seed, faults = {}) {
  const random = seededRandom(seed);
  const scheduler = new Scheduler(START);
  const world = { scheduler, random, faults, lossRate: random.pick([0, 0.01, 0.05]) };
  // One run in three changes nothing and refunds nothing, so that a crash's cost can be measured.
  const isSteady = seed % 3 === 0;
  const objects = new Map();
  const objectNamed = (id) => {
    if (!objects.has(id)) objects.set(id, new SimulatedObject(scheduler, random, faults));
    return objects.get(id);
  };
  const versions = policies(random);
  const hasTokens = versions[0].some(({ unit }) => unit === "tokens");
  const isolates = Array.from({ length: random.int(1, 4) }, () => {
    const isolate = { skewMs: random.int(-500, 500), version: 0 };
    const store = namespaceFor(isolate, objectNamed, world);
    const options = { store, name: "sim", timeout: "500ms", waitUntil() {}, onError() {} };
    const onFailure = random.pick(["local", "open", "closed"]);
    isolate.limiters = versions.map((limits) =>
      createLimiter({ ...options, onFailure, limits: limits.map(written) }),
    );
    return isolate;
  });

  const told = new Set();
  const problems = [];
  let [tickets, answered] = [0, 0];
  async function request(isolate, key, requests = random.pick([1, 1, 1, 2])) {
    const limiter = isolate.limiters[isolate.version];
    const cost = { requests };
    if (hasTokens) cost.tokens = random.chance(0.01) ? 9000 : random.int(0, 3);
    const maxWait = isSteady ? "0s" : random.pick(["0s", "0s", "0s", "800ms"]);
    // The client draws its ticket at random. Numbering them ties each answer to the object's log.
    const [ticket, realRandom, sentAt] = [++tickets, Math.random, scheduler.now];
    Math.random = () => ticket / 2 ** 52;
    const pending = limiter.reserve(key, { cost, maxWait });
    Math.random = realRandom;
    const reservation = await pending;
    answered++;
    if (scheduler.now - sentAt > 500) problems.push("an answer came after the timeout");
    if (!reservation.allowed || reservation.degraded) return;
    told.add(ticket);
    if (isSteady || seed % 3 === 1) return;
    const settle = () => limiter.settle(reservation, { ...cost, requests: random.int(0, 3) });
    for (let times = random.pick([0, 0, 1, 2]); times > 0; times--) {
      scheduler.after(
        random.int(0, 1000),
        isolate,
        random.chance(0.5) ? settle : () => limiter.cancel(reservation),
      );
    }
  }

  /** Asks for all that is left. After a crash, this is what finds a charge that was forgotten. */
  async function takeEverything(isolate, key) {
    const { limits } = await isolate.limiters[isolate.version].peek(key);
    const left = limits.find(({ unit }) => unit === "requests")?.remaining;
    if (left) await request(isolate, key, left);
  }

  function disturb(at, spreadMs, key, calls) {
    for (let call = 0; call < calls; call++) {
      const isolate = random.pick(isolates);
      scheduler.after(at + random.int(0, spreadMs), isolate, () => request(isolate, key));
    }
    const strike = (times, act) => {
      for (let i = 0; i < times; i++) {
        scheduler.after(at + random.int(0, spreadMs + 60), {}, () => objects.forEach(act));
      }
    };
    strike(random.pick([0, 0, 1, 2]), (object) => {
      object.crash();
      const [greedy] = isolates;
      if (random.chance(0.4)) scheduler.after(0, greedy, () => takeEverything(greedy, key));
    });
    strike(Number(random.chance(0.2)), (object) => object.ringAlarm());
    strike(Number(!isSteady && random.chance(0.1)), (object) =>
      object.stepClock(random.int(-1500, 1500)),
    );
  }

  // A rush makes a key write ahead, and the trickle after it is answered from memory.
  for (let rush = random.int(3, 8); rush > 0; rush--) {
    const [at, spreadMs] = [random.int(0, TRAFFIC_MS), random.pick([0, 200, 1000])];
    const key = random.pick(["a", "a", "a", "b"]);
    disturb(at, spreadMs, key, random.int(5, 70));
    disturb(at + spreadMs + random.int(200, 1400), 0, key, random.int(1, 8));
  }
  const deploys = !isSteady && random.chance(0.5);
  for (const isolate of deploys ? isolates : []) {
    scheduler.after(random.int(0, TRAFFIC_MS), isolate, () => isolate.version++);
  }
  await scheduler.run(START + 3 * 3_600_000);

  const counts = versions
    .slice(0, deploys ? 2 : 1)
    .map((limits) => limits.find(({ kind }) => kind === "rate")?.count);
  const fastestCounts = { "rate-requests-1s": Math.max(...counts) };
  if (answered < tickets) problems.push("a call was never answered");
  let crashes = 0;
  for (const { log, isStored } of objects.values()) {
    crashes += log.filter(({ isCrash }) => isCrash).length;
    const [lax, lost] = [excessAdmitted(log, told, fastestCounts), isSteady && excessLost(log)];
    if (lax) problems.push(`lax: ${lax}`);
    if (lost) problems.push(`lost: ${lost}`);
    if (isStored) problems.push("storage was never deleted");
  }
  return {
    problem: problems[0] && `seed ${seed}: ${problems[0]}`,
    calls: tickets,
    admitted: told.size,
    crashes,
  };
}
