import { expect, test } from "vitest";
import { apply } from "../../src/core/apply.ts";
import { EMPTY_LEDGER } from "../../src/core/ledger.ts";
import { parseLimits, parseTerms } from "../../src/core/terms.ts";
import { packAnswers, unpackAnswers } from "../../src/core/wire.ts";

const NOW = Date.UTC(2026, 11, 25);
const terms = parseTerms(
  { limits: ["2/s", { quota: "9/day" }], plans: { free: [], slots: { concurrent: 1 } } },
  "",
);
const charge = (fields) => ({ op: "charge", cost: {}, maxWaitMs: 0, ticket: 1, ...fields });

function answersTo(calls) {
  let ledger = EMPTY_LEDGER;
  return calls.map((call) => {
    const outcome = apply(ledger, terms, call, NOW);
    ledger = outcome.ledger ?? ledger;
    return outcome.answer;
  });
}

test("every sort of answer arrives as it was given", () => {
  const answers = answersTo([
    charge({ cost: { requests: 2 } }),
    charge(),
    charge({ maxWaitMs: 1000 }),
    charge({ cost: { requests: 3 } }),
    charge({ plan: "free" }),
    charge({ plan: "slots" }),
    { op: "block", forMs: 5000 },
    { op: "assign", to: { limits: parseLimits({ window: "5/min" }, "") }, forMs: null },
  ]);
  expect(answers.map(({ fault, decision }) => fault ?? decision.reason).join()).toBe(
    "ok,limited,ok,too-costly,ok,needs-reservation,blocked,blocked",
  );
  expect(unpackAnswers(packAnswers(answers, terms), terms)).toEqual(answers);
});

test("the row of format 1 is frozen, and what a newer object adds to it is ignored", () => {
  const answers = answersTo([charge()]);
  const statuses = [
    [1, 500, 500, false],
    [8, 86_400_000, 86_400_000, false],
  ];
  const row = ["ok", 0, [2, 1, 500], statuses, null, null, 1, 0, NOW, 0];
  expect(JSON.parse(packAnswers(answers, terms))).toEqual([row]);
  expect(unpackAnswers(JSON.stringify([[...row, "newer"]]), terms)).toEqual(answers);
});
