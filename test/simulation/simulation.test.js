import { expect, test } from "vitest";
import { simulate } from "./simulate.js";

// SEED=123 runs that seed alone.
const SEEDS = process.env.npm_lifecycle_event === "simulate" ? 10_000 : 150;
const seeds = process.env.SEED
  ? [Number(process.env.SEED)]
  : Array.from({ length: SEEDS }, (_, i) => i);

test("no seed admits too much, loses too much, hangs, or leaves storage behind", {
  timeout: 1_800_000,
}, async () => {
  const totals = { seeds: seeds.length, calls: 0, admitted: 0, crashes: 0 };
  const problems = [];
  for (const seed of seeds) {
    const { problem, ...counts } = await simulate(seed);
    if (problem) problems.push(problem);
    for (const [name, count] of Object.entries(counts)) totals[name] += count;
  }
  console.log(totals);
  expect(problems).toEqual([]);
  expect(totals.admitted).toBeGreaterThan(0);
});

const withMargin = (change) => (record) => ({
  ...record,
  margin: record.margin && change(record.margin, record),
});

test.each([
  ["a reply sent before its write", { repliesBeforeWriting: true }, "lax"],
  ["a margin that is not stored", { onWrite: withMargin(() => null) }, "lax"],
  [
    "a margin left to drain from when it was written",
    { onWrite: withMargin((margin, { ledger }) => ({ ...margin, until: ledger.now })) },
    "lax",
  ],
  [
    "a margin that is too large",
    { onWrite: withMargin((margin) => ({ ...margin, amounts: margin.amounts.map((n) => 3 * n) })) },
    "lost",
  ],
  [
    "a batch's answers handed to the wrong callers",
    { onReply: (answers) => answers.toReversed() },
    "lax",
  ],
])("the simulation catches %s", async (_, faults, kind) => {
  let problem;
  for (let seed = 0; seed < 1000 && !problem; seed++) ({ problem } = await simulate(seed, faults));
  expect(problem).toMatch(new RegExp(`^seed \\d+: ${kind}: `));
});
