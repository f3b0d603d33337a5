import { afterEach, beforeEach, vi } from "vitest";

/** A Wednesday, at an odd millisecond. It is ahead of the real clock, so no alarm fires by itself. */
export const EPOCH = Date.UTC(2037, 0, 14, 9, 17, 23, 457);

/** Freezes `Date`, for Durable Objects too. Timers stay real. */
export function useFakeClock(start = EPOCH) {
  beforeEach(() => vi.useFakeTimers({ toFake: ["Date"], now: start }));
  afterEach(() => {
    vi.useRealTimers();
    vi.restoreAllMocks();
  });
}

export const tick = (ms) => vi.setSystemTime(Date.now() + ms);
