// `npm run bench` runs everything. `npm run bench -- hot flood` runs those parts.

import { cpus } from "node:os";
import { dollarsAMillion } from "../dist/cli/check/prices.js";
import { startOrigin, stopAll } from "../test/support/runtime.js";
import { bundles, memory, replay } from "./footprint.js";
import { percentile, startContender } from "./measure.js";
import { bareProxy, farFromObject, floorWorker, gateway, MIDDLEWARES } from "./workers.js";

const ROUNDS = Number(process.env.ROUNDS ?? 9);
const UNREACHED = 1_000_000;

const format = (value) =>
  Number(value.toPrecision(3)).toLocaleString("en", { maximumFractionDigits: 5 });

function verdict(name, value, { least = -Infinity, most = Infinity, isGuide = false }) {
  const isMet = value >= least && value <= most;
  const target = least > -Infinity ? `at least ${format(least)}` : `at most ${format(most)}`;
  console.log(`${isMet ? "met   " : "MISSED"} ${name}: ${format(value)} (${target})`);
  if (!isMet && !isGuide) process.exitCode = 1;
}

/** Interleaves the Workers' rounds, prints their medians, and returns them. */
async function compare(load, workers) {
  const names = Object.keys(workers);
  const rounds = Object.fromEntries(names.map((name) => [name, []]));
  const running = {};
  for (let round = 0; round < ROUNDS; round++) {
    for (const name of round % 2 === 0 ? names : names.toReversed()) {
      // Local workerd holds fewer than 3,000 objects, so new keys need a new runtime each round.
      if (load.isNewKeys) await running[name]?.stop();
      if (load.isNewKeys || round === 0) {
        const isLimited = name === "ours" ? "exactly" : name !== "none";
        running[name] = await startContender(workers[name], load, isLimited);
      }
      rounds[name].push(await running[name].round());
    }
  }
  console.log(
    `\n${load.name}\n| Worker | Requests a second | Range | p50 ms | p99 ms | Calls | Rows | A million |`,
  );
  const medians = {};
  for (const [name, results] of Object.entries(rounds)) {
    const valuesOf = (field) => results.map((result) => result[field]);
    const median = Object.fromEntries(
      Object.keys(results[0]).map((field) => [field, percentile(valuesOf(field), 0.5)]),
    );
    const range = [Math.min, Math.max]
      .map((end) => format(end(...valuesOf("perSecond"))))
      .join("–");
    const figures = ["p50Ms", "p99Ms", "calls", "rows"].map((field) => format(median[field]));
    console.log(
      `| ${[name, format(median.perSecond), range, ...figures, dollarsAMillion(median)].join(" | ")} |`,
    );
    medians[name] = { ...median, rounds: results };
  }
  return medians;
}

const middlewares = (load, names = Object.keys(MIDDLEWARES), others = {}) =>
  compare(load, {
    ...Object.fromEntries(names.map((name) => [name, MIDDLEWARES[name](load.count)])),
    ...others,
  });
/** Compared round by round, since a machine's speed drifts over minutes. */
const medianOfPairs = (a, b, measure) =>
  percentile(
    a.rounds.map((result, round) => measure(result, b.rounds[round])),
    0.5,
  );
const ratio = (a, b) => medianOfPairs(a, b, (x, y) => x.perSecond / y.perSecond);
const printFloor = (floor, peer) =>
  console.log(`the floor, times the peer: ${format(ratio(floor, peer))}`);
const hotKey = { count: UNREACHED, keys: 1, connections: 64 };

const PARTS = {
  async hot() {
    const { ours, peer } = await middlewares({
      ...hotKey,
      name: "One key, all admitted, 64 connections",
    });
    verdict("times the peer", ratio(ours, peer), { least: 4 });
    verdict("rows a request", ours.rows, { most: 0.01 });
  },
  async single() {
    const load = { ...hotKey, connections: 1, name: "One key, all admitted, 1 connection" };
    const { ours, peer, floor } = await middlewares(load, undefined, {
      floor: floorWorker({ refuses: false }),
    });
    verdict("times the peer", ratio(ours, peer), { least: 2 });
    printFloor(floor, peer);
  },
  async flood() {
    const load = { ...hotKey, count: 100, isFlood: true, name: "One key flooded, 64 connections" };
    const { ours, peer, binding, floor } = await middlewares(load, undefined, {
      floor: floorWorker({ refuses: true }),
    });
    verdict("times the peer", ratio(ours, peer), { least: 6 });
    printFloor(floor, peer);
    verdict("times the binding", ratio(ours, binding), { least: 0.8 });
    verdict("calls a request", ours.calls, { most: 0.01 });
  },
  async ordinary() {
    const load = {
      count: 100,
      keys: 400,
      connections: 16,
      name: "400 ordinary keys, 16 connections",
    };
    const { ours, peer } = await middlewares(load, ["ours", "peer"]);
    verdict("times the peer", ratio(ours, peer), { least: 0.9 });
    // Requests in flight when the count is read are on one side of the ratio only.
    verdict("rows a request", Number(ours.rows.toFixed(2)), { most: 1 });
  },
  async fresh() {
    const load = {
      count: 1000,
      keys: 1000,
      connections: 16,
      isNewKeys: true,
      name: "1,000 new keys, 16 connections",
    };
    const { ours, peer } = await middlewares(load, ["ours", "peer"]);
    verdict("times the peer", ratio(ours, peer), { least: 0.9 });
  },
  async gateway() {
    const origin = await startOrigin((_, response) => {
      origin.seen.length = 0;
      response.end("ok");
    });
    const rule = (name) => ({
      name,
      match: { path: `/${name}/*` },
      key: "header:x-key",
      limits: `${UNREACHED}/min`,
    });
    const others = Array.from({ length: 255 }, (_, i) => rule(`other${i}`));
    const results = await compare(
      { ...hotKey, name: "The gateway before a loopback origin, 64 connections" },
      {
        "bare proxy": bareProxy(origin.url),
        "1 rule": gateway(origin.url, [rule("api")]),
        "256 rules": gateway(origin.url, [...others, rule("api")]),
      },
    );
    verdict("times the bare proxy", ratio(results["1 rule"], results["bare proxy"]), {
      least: 0.65,
    });
    verdict("256 rules, times one", ratio(results["256 rules"], results["1 rule"]), { least: 0.8 });
  },
  async distant() {
    const { batching, plain } = await compare(
      { ...hotKey, connections: 4, name: "20 ms to the object, 4 connections" },
      {
        batching: farFromObject(UNREACHED, { batches: true }),
        plain: farFromObject(UNREACHED, { batches: false }),
      },
    );
    const addedMs = medianOfPairs(batching, plain, (x, y) => x.p50Ms - y.p50Ms);
    // The delay is a timer of whole milliseconds, so finer differences mean nothing.
    verdict("median latency added, whole ms", Math.round(addedMs) + 0, { most: 0 });
  },
  memory: () => memory(verdict),
  bundles,
  replay: () => replay(verdict),
};

const chosen = process.argv.length > 2 ? process.argv.slice(2) : Object.keys(PARTS);
const unknown = chosen.find((name) => !Object.hasOwn(PARTS, name));
if (unknown) throw new Error(`"${unknown}" is not a part. Use ${Object.keys(PARTS).join(", ")}.`);
console.log(
  `${cpus().length} × ${cpus()[0].model}, Node ${process.version}, medians of ${ROUNDS} rounds`,
);
for (const name of chosen) await PARTS[name]().finally(stopAll);
