// What each kind of limit means, written from its definition and sharing no code with the product.
// It keeps every charge, and works each answer out from the whole history.

const HOUR_MS = 3_600_000;

export class History {
  /** `{ at, amounts, slotUntil }`, in the order in which they were made. */
  charges = [];

  add(at, amounts, slotUntil = -Infinity) {
    const charge = { at, amounts: { ...amounts }, slotUntil };
    this.charges.push(charge);
    return charge;
  }

  /** A refund is as if the charge had always been smaller. More is a new charge, made now. */
  settle(charge, actual, now, { chargesMore = true } = {}) {
    charge.slotUntil = -Infinity;
    if (charge.isSettled) return;
    charge.isSettled = true;
    for (const [unit, amount] of Object.entries(actual)) {
      const more = amount - charge.amounts[unit];
      if (more < 0) charge.amounts[unit] = amount;
      else if (more > 0 && chargesMore) this.add(Math.max(now, charge.at), { [unit]: more });
    }
  }

  /**
   * How much of a limit is in use at `at`. A rate's `refill(from, to)` is its count times the
   * milliseconds between; pass one if the count has changed.
   */
  used(limit, at, refill = (from, to) => (to - from) * limit.count) {
    const { kind, unit, periodMs } = limit;
    const sum = (counts) =>
      this.charges.filter(counts).reduce((total, { amounts }) => total + (amounts[unit] ?? 0), 0);
    if (kind === "concurrent") return this.charges.filter(({ slotUntil }) => slotUntil > at).length;
    if (kind === "window") return sum((charge) => charge.at + periodMs > at);
    if (kind === "quota") {
      return sum((charge) => Math.floor(charge.at / HOUR_MS) === Math.floor(at / HOUR_MS));
    }
    // A bucket whose level is in 1/periodMs of a unit, so that every number is a small integer.
    let [level, time] = [0, 0];
    for (const charge of this.charges.toSorted((a, b) => a.at - b.at)) {
      level = Math.max(0, level - refill(time, charge.at)) + (charge.amounts[unit] ?? 0) * periodMs;
      time = charge.at;
    }
    return Math.ceil(Math.max(0, level - refill(time, Math.max(time, at))) / periodMs);
  }
}

/** The model's description of a limit, as the product's users write it. Quotas are hourly. */
export function written({ kind, unit, count, periodMs, capacity }) {
  if (kind === "concurrent") return { concurrent: capacity, lease: `${periodMs}ms` };
  if (kind === "quota") return { quota: `${capacity}/hour`, unit };
  if (kind === "window") return { window: `${capacity}/${periodMs}ms`, unit };
  return { rate: `${count}/${periodMs}ms`, burst: capacity, unit };
}
