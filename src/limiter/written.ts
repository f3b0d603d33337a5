// Limits and costs as users write them.

import type { DurationText, QuotaText, RateText } from "./checked.js";

interface Named {
  /** State is kept under this name. Default: kind, unit and period, as in `rate-requests-60s`. */
  name?: string;
}

interface Counted extends Named {
  /** What it counts, such as `"tokens"`. Default `"requests"`. */
  unit?: string;
}

export type Limit =
  | RateText
  | (Counted & { rate: RateText; burst?: number })
  | (Counted & { window: RateText })
  | (Counted & { quota: QuotaText; timeZone?: string })
  | (Named & { concurrent: number; lease?: DurationText });

/** A list is charged all or nothing. An empty one means unlimited. */
export type Limits = Limit | readonly Limit[];

/** Whole numbers by unit. A bare number is in the limiter's only unit. */
export type Cost = number | Readonly<Record<string, number | undefined>>;
