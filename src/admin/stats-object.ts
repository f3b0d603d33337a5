import { DurableObject } from "cloudflare:workers";
import { MAX_RULES } from "../core/bounds.js";
import {
  type Counts,
  type Flush,
  MINUTE_MS,
  mostRefused,
  type RefusedKey,
  type RuleStats,
  type Stats,
  sumCounts,
} from "./stats.js";

const HOUR_MS = 60 * MINUTE_MS;
const KEPT_MS = 24 * HOUR_MS;
const KEYS_KEPT_AN_HOUR = 200;
const KEYS_SHOWN = 20;
/** Leaves room for rules that have been renamed. */
const MAX_TOTALS = 2 * MAX_RULES;

/** An hour is one row, so that a flush is one billed write however many rules it covers. */
interface Hour {
  readonly version: 1;
  readonly start: number;
  /** By rule, then by minute. */
  readonly minutes: Map<string, Map<number, Counts>>;
  /** By rule, most recently active last. Each hour takes them over from the one before. */
  totals: Map<string, Counts>;
  refusedKeys: RefusedKey[];
}

const rowKey = (start: number) => `hour:${new Date(start).toISOString()}`;

/**
 * Sums the gateway's statistics. Export it from your Worker, and bind it as `STATS` with SQLite
 * storage. Its methods are not public interface.
 */
export class StatsObject extends DurableObject<unknown> {
  /** @internal */
  add({ counts, refusedKeys }: Flush): void {
    const now = Date.now();
    const minute = now - (now % MINUTE_MS);
    const hour = this.#hourAt(now);
    for (const [rule, added] of counts) {
      const minutes = hour.minutes.get(rule) ?? new Map<number, Counts>();
      hour.minutes.set(rule, minutes.set(minute, sumCounts(added, minutes.get(minute))));
      const total = sumCounts(added, hour.totals.get(rule));
      hour.totals.delete(rule);
      hour.totals.set(rule, total);
    }
    hour.totals = new Map([...hour.totals].slice(-MAX_TOTALS));
    hour.refusedKeys = mostRefused([...hour.refusedKeys, ...refusedKeys], KEYS_KEPT_AN_HOUR);
    this.ctx.storage.kv.put(rowKey(hour.start), hour);
  }

  /** @internal */
  read(): Stats {
    const now = Date.now();
    const hours = this.#storedHours();
    const recent = hours.filter(({ start }) => start + HOUR_MS > now - KEPT_MS);
    const rules = [...(hours.at(-1)?.totals ?? [])].map(([name, totals]): RuleStats => {
      const minutes = recent
        .flatMap((hour) => [...(hour.minutes.get(name) ?? [])])
        .filter(([minute]) => minute > now - KEPT_MS)
        .map(([minute, counts]) => ({ minute, ...counts }));
      return { name, totals, minutes };
    });
    const keys = recent.flatMap(({ refusedKeys }) => refusedKeys);
    return { now, rules, refusedKeys: mostRefused(keys, KEYS_SHOWN) };
  }

  #storedHours(): Hour[] {
    return Array.from(this.ctx.storage.kv.list<Hour>(), ([, hour]) => hour);
  }

  /** Beginning an hour also drops the ones that are too old to show. */
  #hourAt(now: number): Hour {
    const { kv } = this.ctx.storage;
    const start = now - (now % HOUR_MS);
    const current = kv.get<Hour>(rowKey(start));
    if (current) return current;
    const earlier = this.#storedHours();
    for (const hour of earlier) {
      if (hour.start < start - KEPT_MS) kv.delete(rowKey(hour.start));
    }
    const totals = earlier.at(-1)?.totals ?? new Map();
    return { version: 1, start, minutes: new Map(), totals, refusedKeys: [] };
  }
}
