// Judges one key from its history alone.

import { History } from "../support/model.js";

/**
 * Counts only what clients were told, since a lost reply gave nobody anything. A settlement that a
 * crash undid before it was durable never happened, so the ticket may still be settled.
 */
export function excessAdmitted(log, told, fastestCounts) {
  const history = new History();
  const byTicket = new Map();
  for (const { at, isClockTrue, isUndone, call, answer } of log) {
    const entry = byTicket.get(call?.ticket);
    if (call?.op === "settle" && entry && !isUndone)
      history.settle(entry, call.actual, at, { chargesMore: false });
    if (call?.op !== "charge" || !told.has(call.ticket)) continue;
    if (!answer.decision.allowed) return "a client was told yes when the object said no";

    const turn = at + answer.delayMs;
    const lease = answer.limits.find(({ kind }) => kind === "concurrent")?.periodMs;
    byTicket.set(call.ticket, history.add(turn, call.cost, lease && turn + lease));
    for (const limit of answer.limits) {
      if (limit.kind === "quota" && !isClockTrue) continue;
      const refill = (from, to) => (to - from) * fastestCounts[limit.name];
      const used = history.used(limit, limit.kind === "concurrent" ? at : turn, refill);
      if (used > limit.capacity) return `${limit.name} reached ${used} of ${limit.capacity}`;
    }
  }
  return undefined;
}

const SHARES = { rate: 1 / 10, quota: 1 / 1000, window: 0, concurrent: 0 };

/**
 * For a run with no waits, refunds or changes. Each crash within two seconds of a charge may cost a
 * second of traffic, a tenth of a burst and a thousandth of a quota. No answer may show less left.
 */
export function excessLost(log) {
  const histories = new Map();
  const admitted = [];
  let [isOwed, hasCrashed] = [false, false];
  let chargedAt = 0;
  for (const { at, isCrash, call, answer } of log) {
    if (!hasCrashed && at > chargedAt + 2000) isOwed = false;
    hasCrashed ||= isCrash;
    if (isCrash) continue;
    if (answer.decision.allowed && call.op === "charge") admitted.push({ at, cost: call.cost });

    for (const [index, limit] of answer.limits.entries()) {
      const { name, unit, capacity, kind } = limit;
      if (!histories.has(name)) histories.set(name, new History());
      const history = histories.get(name);
      if (hasCrashed && isOwed) {
        const allowance = Math.min(
          busiestSecond(admitted, unit),
          Math.floor(capacity * SHARES[kind]),
        );
        history.add(at, { [unit]: allowance });
      }
      if (admitted.at(-1)?.cost === call.cost) history.add(at, call.cost, at + limit.periodMs);
      const least = capacity - history.used(limit, at);
      const { remaining } = answer.decision.limits[index];
      if (remaining < least) return `${name} had ${remaining} left, and should have had ${least}`;
    }
    if (admitted.at(-1)?.cost === call.cost) [isOwed, chargedAt] = [true, at];
    // Until the next write the margin stays stored, and the next crash finds it again.
    else if (hasCrashed && isOwed) chargedAt = Infinity;
    hasCrashed = false;
  }
  return undefined;
}

function busiestSecond(admitted, unit) {
  const seconds = new Map();
  for (const { at, cost } of admitted) {
    seconds.set(Math.floor(at / 1000), (seconds.get(Math.floor(at / 1000)) ?? 0) + cost[unit]);
  }
  return Math.max(0, ...seconds.values());
}
