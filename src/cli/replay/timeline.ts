import type { Column, Tone } from "../../ui/widgets.js";

const MAX_COLUMNS = 96;
const STEPS_SECONDS = [1, 5, 15, 60, 300, 900, 1800, 3600, 10_800, 21_600, 43_200, 86_400];

/** Counts outcomes in columns of a round length. */
export class Timeline {
  readonly stepMs: number;
  readonly columns: Column[];
  readonly #start: number;

  constructor(firstTime: number, lastTime: number) {
    const neededSeconds = (lastTime - firstTime) / 1000 / (MAX_COLUMNS - 1);
    const seconds =
      STEPS_SECONDS.find((step) => step >= neededSeconds) ??
      Math.ceil(neededSeconds / 86_400) * 86_400;
    this.stepMs = seconds * 1000;
    this.#start = firstTime - (firstTime % this.stepMs);
    const length = Math.floor((lastTime - this.#start) / this.stepMs) + 1;
    this.columns = Array.from({ length }, (_, index) => ({
      label: formatTime(this.#start + index * this.stepMs).slice(5, seconds < 60 ? 19 : 16),
      counts: { allowed: 0, refused: 0, shadowRefused: 0 },
    }));
  }

  add(time: number, tone: Tone): void {
    const counts = this.columns[Math.floor((time - this.#start) / this.stepMs)]?.counts;
    if (counts) counts[tone] = (counts[tone] ?? 0) + 1;
  }
}

export function formatTime(time: number): string {
  return new Date(time).toISOString().slice(0, 19).replace("T", " ");
}
