// Records as format 1 wrote them. Never edit these: every later version must open them.

export const WRITTEN_AT = 2_115_537_443_457;

const base = { unit: "requests", capacity: 10, count: 10 };
const rate = { kind: "rate", name: "rate-requests-60s", ...base, periodMs: 60_000 };
const window = { kind: "window", name: "window-requests-900s", ...base, periodMs: 900_000 };
const slots = { kind: "concurrent", name: "concurrent-requests", ...base, periodMs: 60_000 };
const quota = {
  kind: "quota",
  name: "quota-requests-day",
  ...base,
  periodMs: 86_400_000,
  period: "day",
  timeZone: "Europe/Paris",
};

const record = (ledger, margin = null) => ({
  version: 1,
  ledger: {
    now: WRITTEN_AT,
    usage: [],
    turns: [],
    settled: [],
    blockedUntil: 0,
    assignment: null,
    ...ledger,
  },
  margin,
});

export const FORMAT_1 = {
  // In each of these four, ticket 7 is open.
  rate: record({
    usage: [
      { limit: rate, state: { tat: 21_155_374_494_570n, open: [[7, 2, 21_155_374_614_570n]] } },
    ],
  }),
  window: record({
    usage: [
      {
        limit: window,
        state: [
          [null, 1, 2_115_538_343_457],
          [7, 2, 2_115_538_343_457],
        ],
      },
    ],
  }),
  quota: record({
    usage: [{ limit: quota, state: [{ endsAt: 2_115_586_800_000, used: 3, open: [[7, 2]] }] }],
  }),
  concurrent: record({
    usage: [
      {
        limit: slots,
        state: [
          [5, 2_115_537_503_457],
          [7, 2_115_537_503_457],
        ],
      },
    ],
  }),
  queued: record({ turns: [[7, 2_115_537_445_457]], settled: [6] }),
  blocked: record({ blockedUntil: 2_115_541_043_457 }),
  plan: record({ assignment: { to: { plan: "pro" }, until: null } }),
  limits: record({ assignment: { to: { limits: [quota] }, until: 2_115_541_043_457 } }),
  margin: record({}, { until: 2_115_537_444_957, limits: [rate], amounts: [1] }),
};
