// Once a few calls for one key are in flight, the rest queue, and travel together in the next.
//
// The queue is shared between requests, which workerd allows only with care. It holds plain data
// and promises, never I/O. Each waiter has a timer of its own, or its request is cancelled as hung.
// Each waiter is kept alive by `waitUntil`, because any of them may have to lead the next batch.

import { LRUCache } from "lru-cache";
import type { Answer, Call } from "../core/call.js";
import type { Terms } from "../core/terms.js";
import { deferred, type Resolvers, timedOut, withTimeout } from "./promises.js";
import type { Caller, Send } from "./store.js";

/** With only one, a light load would wait a whole round trip for its place. */
const MAX_IN_FLIGHT = 4;
const MAX_BATCH = 500;
const MAX_QUEUED = 10_000;

export type SendBatch = (id: string, terms: Terms, calls: readonly Call[]) => Promise<Answer[]>;

interface Waiter {
  readonly call: Call;
  readonly timeoutMs: number;
  readonly answer: Resolvers<Answer>;
  /** Resolves with the batch that this waiter must send, or with nothing if another does. */
  readonly duty: Resolvers<readonly Waiter[] | null>;
}

/** The calls for one key, on one set of terms. */
interface Lane {
  readonly id: string;
  readonly terms: Terms;
  readonly queue: Set<Waiter>;
  inFlight: number;
}

interface Lanes {
  get(id: string): Lane | undefined;
  set(id: string, lane: Lane): unknown;
  delete(id: string): unknown;
}

export function withBatching(sendBatch: SendBatch): Send {
  const sharedLanes = new LRUCache<string, Lane>({ max: 4096 });
  let lanesOfThisTick: Lanes | undefined;

  // Without `waitUntil` a caller can vanish mid-batch, so it travels only with calls made in the
  // same tick, which belong to its own request.
  function lanesFor({ waitUntil }: Caller): Lanes {
    if (waitUntil) return sharedLanes;
    if (!lanesOfThisTick) {
      lanesOfThisTick = new Map();
      queueMicrotask(() => {
        lanesOfThisTick = undefined;
      });
    }
    return lanesOfThisTick;
  }

  async function fly(lanes: Lanes, lane: Lane, calls: readonly Call[], timeoutMs: number) {
    try {
      return await withTimeout(sendBatch(lane.id, lane.terms, calls), timeoutMs);
    } finally {
      handOver(lanes, lane);
    }
  }

  async function lead(lanes: Lanes, lane: Lane, batch: readonly Waiter[]): Promise<void> {
    const calls = batch.map(({ call }) => call);
    const timeoutMs = Math.max(...batch.map((waiter) => waiter.timeoutMs));
    try {
      const answers = await fly(lanes, lane, calls, timeoutMs);
      for (const [index, { answer }] of batch.entries()) answer.resolve(answerAt(answers, index));
    } catch (error) {
      for (const { answer } of batch) answer.reject(error);
    }
  }

  function wait(lanes: Lanes, lane: Lane, call: Call, caller: Caller): Promise<Answer> {
    if (lane.queue.size >= MAX_QUEUED) {
      throw Object.assign(new Error("Too many calls are queued for one key."), {
        overloaded: true,
      });
    }
    const { timeoutMs } = caller;
    const waiter: Waiter = { call, timeoutMs, answer: deferred(), duty: deferred() };
    lane.queue.add(waiter);
    const timer = setTimeout(() => {
      // A lane this slow may have lost its leaders, so later calls start a new one.
      if (lane.queue.delete(waiter)) close(lanes, lane);
      waiter.duty.resolve(null);
      waiter.answer.reject(timedOut(timeoutMs));
    }, timeoutMs);
    const duty = waiter.duty.promise.then((batch) => batch && lead(lanes, lane, batch));
    caller.waitUntil?.(duty);
    return waiter.answer.promise.finally(() => {
      clearTimeout(timer);
      waiter.duty.resolve(null);
    });
  }

  return (id, call, caller) => {
    const lanes = lanesFor(caller);
    let lane = lanes.get(id);
    if (lane?.terms !== caller.terms) {
      lane = { id, terms: caller.terms, queue: new Set(), inFlight: 0 };
      lanes.set(id, lane);
    }
    if (lane.inFlight >= MAX_IN_FLIGHT) return wait(lanes, lane, call, caller);
    lane.inFlight++;
    const answer = fly(lanes, lane, [call], caller.timeoutMs).then((all) => answerAt(all, 0));
    caller.waitUntil?.(answer.catch(() => {}));
    return answer;
  };
}

/** Gives a finished call's place to the queue, if there is one. */
function handOver(lanes: Lanes, lane: Lane): void {
  const batch: Waiter[] = [];
  for (const waiter of lane.queue) {
    lane.queue.delete(waiter);
    if (batch.push(waiter) === MAX_BATCH) break;
  }
  const [leader] = batch;
  if (leader) leader.duty.resolve(batch);
  else if (--lane.inFlight === 0) close(lanes, lane);
}

function close(lanes: Lanes, lane: Lane): void {
  if (lanes.get(lane.id) === lane) lanes.delete(lane.id);
}

function answerAt(answers: readonly Answer[], index: number): Answer {
  return answers[index] ?? { fault: "unserved", message: "The object gave no answer." };
}
