import type { Decision } from "../core/call.js";
import { isTable } from "../core/fields.js";
import { formatWait, newsAfter } from "../ui/phrases.js";
import { formatCount } from "../ui/widgets.js";
import { Failure } from "./failure.js";

interface KeyRequest {
  readonly url: URL;
  readonly token: string;
  readonly rule: string;
  readonly action: string;
  readonly body: object;
}

const TIMEOUT_MS = 15_000;

export async function actOnKey({ url, token, rule, action, body }: KeyRequest): Promise<Decision> {
  const route = `/_sluice/api/rules/${encodeURIComponent(rule)}/${action}`;
  const response = await fetch(new URL(route, url), {
    method: "POST",
    headers: { Authorization: `Bearer ${token}`, "Content-Type": "application/json" },
    body: JSON.stringify(body),
    // A redirect would take the key to wherever it points.
    redirect: "manual",
    signal: AbortSignal.timeout(TIMEOUT_MS),
  }).catch(() => {
    throw new Failure(
      `${url.origin} did not answer. Check --url, and that the gateway is running.`,
    );
  });
  const answer: unknown = await response.json().catch(() => undefined);
  if (response.ok && isDecision(answer)) return answer;
  const detail = isTable(answer) && answer.detail;
  const advice = detail || "Check that --url is an edge-sluice gateway.";
  throw new Failure(`${url.origin} answered ${response.status}. ${advice}`);
}

function isDecision(answer: unknown): answer is Decision {
  return isTable(answer) && typeof answer.allowed === "boolean" && Array.isArray(answer.limits);
}

export function keyReport(action: string, decision: Decision): string {
  const { allowed, reason, retryAfterMs, plan, limits } = decision;
  const state = allowed ? "allowed" : `${reason} for ${formatWait(retryAfterMs ?? 0)}`;
  const gauges = limits.map(({ name, remaining, limit, resetMs }) => {
    const refill = resetMs > 0 ? `, full again in ${formatWait(resetMs)}` : "";
    return `  ${name}: ${formatCount(remaining)} of ${formatCount(limit)} left${refill}`;
  });
  const summary = `State: ${state}${plan === null ? "" : `, on the plan "${plan}"`}.`;
  return [newsAfter(action, decision), summary, ...gauges].filter(Boolean).join("\n");
}
