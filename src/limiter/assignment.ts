import type { Call } from "../core/call.js";
import { ConfigError } from "../core/errors.js";
import { parseChoice, parseFields } from "../core/fields.js";
import { parseDuration } from "../core/notation.js";
import { parseLimits, type Terms } from "../core/terms.js";

export function parseAssignment(value: unknown, terms: Terms): Call {
  if (value === null) return { op: "assign", to: null, forMs: null };
  const { plan, limits, for: span } = parseFields(value, "assignment", ["plan", "limits", "for"]);
  if ((plan === undefined) === (limits === undefined)) {
    throw new ConfigError("assignment", 'needs either "plan" or "limits". To clear one, use null.');
  }
  return {
    op: "assign",
    to:
      plan === undefined
        ? { limits: parseLimits(limits, "limits") }
        : { plan: parseChoice(plan, "plan", Object.keys(terms.plans)) },
    forMs: span === undefined ? null : parseDuration(span, "for"),
  };
}
