// Draws the bucket from the headers that any client sees, and refills it between answers.

import { html } from "hono/html";
import { element, render } from "../../ui/dom.browser.js";
import type { Markup } from "../../ui/widgets.js";

const ANSWERS_SHOWN = 10;
const FRAME_MS = 100;

let bucket: { capacity: number; level: number; perSecond: number; seenAt: number } | undefined;
const answers: Markup[] = [];

async function send(): Promise<void> {
  const response = await fetch("/api/hello").catch(() => undefined);
  const header = (name: string) => response?.headers.get(name) ?? undefined;
  const [, count, seconds] = /;q=(\d+);w=(\d+)/.exec(header("RateLimit-Policy") ?? "") ?? [];
  const remaining = header("X-RateLimit-Remaining");
  if (count && remaining) {
    const perSecond = Number(count) / Number(seconds);
    // `remaining` is rounded down, so the part of a request that has refilled is kept from before.
    const level = Number(remaining) + (levelNow() % 1);
    bucket = {
      capacity: Number(header("X-RateLimit-Limit")),
      level,
      perSecond,
      seenAt: Date.now(),
    };
    element("refill").textContent = `Refills at ${count} in ${seconds} s`;
  }

  const retryAfter = header("Retry-After");
  const note = retryAfter
    ? `Refused. Retry after ${retryAfter} s`
    : `${remaining ?? "No limit"} left`;
  answers.unshift(
    html`<li><span class="badge ${response?.ok ? "allowed" : "refused"}">${response?.status ?? "Failed"}</span>
      ${response ? note : "The gateway did not answer"}</li>`,
  );
  answers.splice(ANSWERS_SHOWN);
  render(element("answers"), html`${answers}`);
}

function levelNow(): number {
  if (!bucket) return 0;
  const refilled = ((Date.now() - bucket.seenAt) / 1000) * bucket.perSecond;
  return Math.min(bucket.capacity, bucket.level + refilled);
}

function draw(): void {
  if (!bucket) return;
  element("water").style.height = `${(100 * levelNow()) / bucket.capacity}%`;
  element("level").textContent = String(Math.floor(levelNow()));
  element("capacity").textContent = `of ${bucket.capacity} left`;
}

element("send-one").addEventListener("click", send);
element("send-many").addEventListener("click", () => Promise.all(Array.from({ length: 15 }, send)));
setInterval(draw, FRAME_MS);
void send();
