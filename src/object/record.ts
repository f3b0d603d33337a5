// The stored format. Whatever a release wrote must open in every later one, so any change here
// needs a new version, a migration, and fixtures of the old one.

import * as v from "valibot";
import { EMPTY_LEDGER, type Ledger } from "../core/ledger.js";
import type { Margin } from "./write-ahead.js";

export const RECORD_KEY = "record";
const VERSION = 1;

interface StoredRecord {
  readonly version: typeof VERSION;
  readonly ledger: Ledger;
  readonly margin: Margin | null;
}

const EMPTY_RECORD = toRecord(EMPTY_LEDGER, null);

export function toRecord(ledger: Ledger, margin: Margin | null): StoredRecord {
  return { version: VERSION, ledger, margin };
}

export interface Unreadable {
  readonly unreadable: "damaged" | "newer";
  readonly message: string;
}

export function openRecord(stored: unknown): StoredRecord | Unreadable {
  if (stored === undefined) return EMPTY_RECORD;
  if (v.is(recordSchema, stored)) return stored;
  if (v.is(newerSchema, stored)) {
    const message = `The key's record is of format ${stored.version}, and this version reads up to ${VERSION}. Deploy a newer edge-sluice.`;
    return { unreadable: "newer", message };
  }
  return { unreadable: "damaged", message: "The key's record is damaged. Reset the key." };
}

const whole = v.pipe(v.number(), v.integer(), v.minValue(0));
const positive = v.pipe(whole, v.minValue(1));
const tick = v.pipe(v.bigint(), v.minValue(0n));
const base = {
  name: v.string(),
  unit: v.string(),
  capacity: positive,
  count: positive,
  periodMs: positive,
};

const rate = v.object({ kind: v.literal("rate"), ...base });
const window = v.object({ kind: v.literal("window"), ...base });
const concurrent = v.object({ kind: v.literal("concurrent"), ...base });
const quota = v.object({
  kind: v.literal("quota"),
  ...base,
  period: v.picklist(["hour", "day", "week", "month"]),
  timeZone: v.string(),
});
const limit = v.variant("kind", [rate, window, quota, concurrent]);
const timedTickets = v.array(v.tuple([v.nullable(whole), whole]));

const usage = v.union([
  v.object({
    limit: rate,
    state: v.object({ tat: tick, open: v.array(v.tuple([whole, whole, tick])) }),
  }),
  v.object({ limit: window, state: v.array(v.tuple([v.nullable(whole), whole, whole])) }),
  v.object({
    limit: quota,
    state: v.array(
      v.object({ endsAt: whole, used: whole, open: v.array(v.tuple([whole, whole])) }),
    ),
  }),
  v.object({ limit: concurrent, state: timedTickets }),
]);

const recordSchema: v.GenericSchema<StoredRecord> = v.object({
  version: v.literal(VERSION),
  ledger: v.object({
    now: whole,
    usage: v.array(usage),
    turns: timedTickets,
    settled: v.array(whole),
    blockedUntil: whole,
    assignment: v.nullable(
      v.object({
        to: v.union([v.object({ limits: v.array(limit) }), v.strictObject({ plan: v.string() })]),
        until: v.nullable(whole),
      }),
    ),
  }),
  margin: v.nullable(v.object({ until: whole, limits: v.array(limit), amounts: v.array(whole) })),
});

const newerSchema = v.object({ version: v.pipe(whole, v.minValue(VERSION + 1)) });
