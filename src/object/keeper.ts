// Persistence and clean-up around one key's ledger.

import { apply } from "../core/apply.js";
import type { Answer, Call } from "../core/call.js";
import { EMPTY_LEDGER, expiresAt, type Ledger } from "../core/ledger.js";
import type { Terms } from "../core/terms.js";
import { openRecord, RECORD_KEY, toRecord, type Unreadable } from "./record.js";
import { MARGIN_LIFE_MS, type Margin, recover, WriteAhead } from "./write-ahead.js";

/** The part of a Durable Object's storage that a keeper uses. */
interface Storage {
  readonly kv: { get(key: string): unknown; put(key: string, value: unknown): void };
  getAlarm(): Promise<number | null>;
  setAlarm(at: number): Promise<void>;
  deleteAll(): Promise<void>;
}

/** Setting an alarm is a billed write, so a key that comes back soon should find its alarm set. */
const CLEAN_UP_GRACE_MS = 60_000;
const MAX_ALARM_DELAY_MS = 366 * 86_400_000;

export class Keeper {
  readonly #storage: Storage;
  readonly #writeAhead = new WriteAhead();
  #ledger = EMPTY_LEDGER;
  #unreadable: Unreadable | undefined;
  #alarmAt: number | null = null;
  #exactWriteTimer: ReturnType<typeof setTimeout> | null = null;
  /** Set if there is a stored alarm to look up. No call may be decided until it resolves. */
  readonly loading: Promise<void> | undefined;

  constructor(storage: Storage) {
    this.#storage = storage;
    const stored = storage.kv.get(RECORD_KEY);
    const record = openRecord(stored);
    if ("unreadable" in record) this.#unreadable = record;
    else this.#ledger = recover(record.ledger, record.margin, Date.now());
    if (stored === undefined) return;
    this.loading = storage.getAlarm().then((at) => {
      this.#alarmAt = at;
    });
  }

  /**
   * Decides calls in order, and writes at most once. It never awaits, so no other call can come
   * between its read and its write, and the runtime holds the answers until the write is durable.
   */
  decide(terms: Terms, calls: readonly Call[]): Answer[] {
    const clock = Date.now();
    let ledger = this.#ledger;
    let mustWrite = false;
    const answers = calls.map((call): Answer => {
      if (call.op === "reset" && this.#unreadable?.unreadable === "damaged") {
        this.#unreadable = undefined;
      }
      if (this.#unreadable) return { fault: "unserved", message: this.#unreadable.message };
      const { answer, ledger: changed, plainCharge } = apply(ledger, terms, call, clock);
      if (!changed || "fault" in answer) return answer;
      ledger = changed;
      const covered =
        plainCharge && this.#writeAhead.covers(answer.limits, plainCharge, ledger.now);
      if (!covered) mustWrite = true;
      return answer;
    });
    if (mustWrite) {
      // After a reset or an assignment the key is whole, and a crash must not say otherwise.
      const isAdministered = calls.some(({ op }) => op === "reset" || op === "assign");
      this.#write(ledger, isAdministered ? null : this.#writeAhead.nextMargin(ledger.now));
    }
    this.#ledger = ledger;
    return answers;
  }

  /** The alarm: deletes everything if nothing is left to remember, or else comes back later. */
  async cleanUp(): Promise<void> {
    this.#alarmAt = null;
    if (this.#unreadable) return;
    if (expiresAt(this.#ledger) > Date.now()) return this.#arm(this.#ledger);
    this.#startMargin(null);
    this.#ledger = EMPTY_LEDGER;
    await this.#storage.deleteAll();
  }

  #write(ledger: Ledger, margin: Margin | null): void {
    this.#storage.kv.put(RECORD_KEY, toRecord(ledger, margin));
    this.#arm(ledger);
    this.#startMargin(margin);
  }

  #startMargin(margin: Margin | null): void {
    this.#writeAhead.stored(margin);
    if (this.#exactWriteTimer) clearTimeout(this.#exactWriteTimer);
    this.#exactWriteTimer =
      margin && setTimeout(() => this.#write(this.#ledger, null), MARGIN_LIFE_MS);
  }

  /** An alarm that is early just sets the next, so one is moved only if it is far too late. */
  #arm(ledger: Ledger): void {
    const expiry = expiresAt(ledger);
    if (expiry === Infinity) return;
    const now = Date.now();
    const at = Math.min(Math.max(expiry, now), now + MAX_ALARM_DELAY_MS) + CLEAN_UP_GRACE_MS;
    if (this.#alarmAt !== null && this.#alarmAt <= at + CLEAN_UP_GRACE_MS) return;
    this.#alarmAt = at;
    void this.#storage.setAlarm(at);
  }
}
