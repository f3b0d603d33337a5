// Limits and durations as users write them. The compiler checks text that it can see, such as
// "10/sek", and lets a plain `string` through to be checked when it is parsed.

import type { TimeUnit } from "../core/notation.js";
import type { QuotaUnit } from "../core/quota.js";

type Digit = "0" | "1" | "2" | "3" | "4" | "5" | "6" | "7" | "8" | "9";
type Trim<T> = T extends ` ${infer Rest}` | `${infer Rest} ` ? Trim<Rest> : T;
type AfterNumber<T> = T extends `${Digit | "." | "_" | " "}${infer Rest}` ? AfterNumber<Rest> : T;
type UnitOf<T> = Trim<AfterNumber<T>>;

type CountNoun = "" | "r" | "req" | "reqs" | "request" | "requests";
type IsRatio<T, Unit> = T extends `${infer Count}/${infer Period}`
  ? IsCountAndPeriod<Count, Period, Unit>
  : T extends `${infer Count} per ${infer Period}`
    ? IsCountAndPeriod<Count, Period, Unit>
    : false;
type IsCountAndPeriod<Count, Period, Unit> = [Trim<Count>, UnitOf<Count>, UnitOf<Period>] extends [
  `${Digit | "."}${string}`,
  CountNoun,
  Unit,
]
  ? true
  : false;
type IsDuration<T> = [Trim<T>, UnitOf<T>] extends [`${Digit | "."}${string}`, TimeUnit]
  ? true
  : false;

/** `T` if it is valid or not a literal. Otherwise `Hint`, which the compiler's message then shows. */
type Checked<T extends string, IsValid, Hint> =
  Record<never, never> extends Record<T, true> ? T : IsValid extends true ? T : Hint;

export type RateText<T extends string> = T extends unknown
  ? Checked<T, IsRatio<Lowercase<T>, TimeUnit>, "a count per period, such as 100/min or 5/15min">
  : never;

export type QuotaText<T extends string> = T extends unknown
  ? Checked<T, IsRatio<Lowercase<T>, QuotaUnit>, "a count per hour, day, week or month">
  : never;

export type DurationText<T extends string> = T extends unknown
  ? Checked<T, IsDuration<Lowercase<T>>, "a duration, such as 30s or 15min">
  : never;

interface Named {
  /** State is kept under this name. Default: kind, unit and period, as in `rate-requests-60s`. */
  name?: string;
}

interface Counted extends Named {
  /** What it counts, such as `"tokens"`. Default `"requests"`. */
  unit?: string;
}

export type Limit<T extends string = string> =
  | RateText<T>
  | (Counted & { rate: RateText<T>; burst?: number })
  | (Counted & { window: RateText<T> })
  | (Counted & { quota: QuotaText<T>; timeZone?: string })
  | (Named & { concurrent: number; lease?: DurationText<T> });

/** A list is charged all or nothing. An empty one means unlimited. */
export type Limits<T extends string = string> = Limit<T> | readonly Limit<T>[];

/** Whole numbers by unit. A bare number is in the limiter's only unit. */
export type Cost = number | Readonly<Record<string, number | undefined>>;
