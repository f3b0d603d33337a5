import { ConfigError } from "../core/errors.js";
import { childField, parseEach, parseWhole } from "../core/fields.js";
import { holdsSlots } from "../core/kinds.js";
import { everyLimit } from "../core/terms.js";
import { parseMaxWait, parseSettings, type Settings } from "../limiter/settings.js";
import type { Need } from "./facts.js";
import { type Matcher, needsOfMatcher, parseExceptions, parseMatchers } from "./matcher.js";
import type { PathIndex } from "./paths.js";
import { needsOfPrice, type Price, parsePrices } from "./pricing.js";
import type { RuleShape } from "./schema.js";
import { parseSource, type Source } from "./sources.js";
import { parseStatuses, type StatusRules } from "./statuses.js";

export interface Rule extends Settings, StatusRules {
  readonly match: readonly Matcher[];
  readonly except: readonly Matcher[];
  readonly key: readonly Source[];
  readonly onMissingKey: "ip" | "skip" | "reject";
  readonly ipv6Prefix: number;
  readonly plan: Source | undefined;
  readonly prices: readonly Price[];
  readonly maxWaitMs: number;
  readonly shadow: boolean;
  /** Whether the response gives the true cost. */
  readonly isMetered: boolean;
  readonly holdsSlots: boolean;
}

/** Checks a source against what surrounds the rule. */
export type SourceCheck = (source: Source, match: readonly Matcher[], field: string) => void;

export function parseRule(
  shape: RuleShape,
  parent: string,
  paths: PathIndex,
  checkSource: SourceCheck,
): Rule {
  const at = (key: string) => childField(parent, key);
  const { shadow = false, key = "ip", onMissingKey = "ip", ipv6Prefix = 64 } = shape;
  const settings = parseSettings(shape, parent);
  const match = parseMatchers(shape.match ?? {}, at("match"), paths);
  const source = (text: string, field: string) => {
    const parsed = parseSource(text, field);
    checkSource(parsed, match, field);
    return parsed;
  };
  const prices = parsePrices(shape.cost, at("cost"), settings.units);
  for (const { unit, request } of prices) {
    if (request) checkSource(request, match, `${at("cost")}.${unit}.request`);
  }
  if (Array.isArray(key) && key.length === 0) {
    throw new ConfigError(at("key"), 'is empty. Name a source, or "global" for one shared key.');
  }
  return {
    ...settings,
    terms: shadow ? { ...settings.terms, blockForMs: 0 } : settings.terms,
    match,
    except: parseExceptions(shape.except, at("except"), paths),
    key: parseEach(key, at("key"), source),
    onMissingKey,
    ipv6Prefix: parseWhole(ipv6Prefix, at("ipv6Prefix"), 1, 128),
    plan: shape.plan === undefined ? undefined : source(shape.plan, at("plan")),
    prices,
    chargeOn: parseStatuses(shape.chargeOn, at("chargeOn")),
    refundOn: parseStatuses(shape.refundOn, at("refundOn")),
    resetOn: parseStatuses(shape.resetOn, at("resetOn")),
    maxWaitMs: parseMaxWait(shape.maxWait ?? "0s", at("maxWait")),
    shadow,
    isMetered: prices.some(({ response }) => response.length > 0),
    holdsSlots: everyLimit(settings.terms).some(holdsSlots),
  };
}

export function needsOf(rule: Rule): Need[] {
  const sources = [...rule.key, rule.plan, ...rule.prices.map(({ request }) => request)];
  const needs = [
    ...[...rule.match, ...rule.except].flatMap(needsOfMatcher),
    ...sources.flatMap((source) => source?.need(source.name) ?? []),
    ...rule.prices.flatMap(needsOfPrice),
  ];
  if (rule.chargeOn || rule.refundOn || rule.resetOn) needs.push("status");
  if (rule.holdsSlots) needs.push("duration");
  return [...new Set(needs)];
}
