// Runs rules over a request. The gateway, the middleware and `replay` all come through here.

import type { Reply } from "../core/call.js";
import type { Amounts } from "../core/cost.js";
import { knownPlan } from "../core/terms.js";
import type { Client } from "../limiter/client.js";
import type { Hash } from "../limiter/key-id.js";
import { reserve, waitForTurn } from "../limiter/reservations.js";
import { Admission, type Ruling } from "./admission.js";
import { BadRequest, type Facts } from "./facts.js";
import { type Identity, identify } from "./identity.js";
import { type Matcher, Subject } from "./matcher.js";
import type { Policy } from "./policy.js";
import { estimate, readOptional } from "./pricing.js";
import type { Rule } from "./rule.js";
import type { Sighting } from "./sources.js";

export const OUTCOMES = ["allowed", "refused", "shadowRefused", "degraded"] as const;
export type Outcome = (typeof OUTCOMES)[number];

/** One rule's part in one request. A request that could not be counted has no `counted`. */
export interface Observation {
  readonly rule: Rule;
  readonly outcome: Outcome;
  readonly counted?: { readonly identity: Identity; readonly cost: Amounts; readonly reply: Reply };
}

/** What differs between the places where rules run. */
export interface Host {
  clientFor(rule: Rule): Client;
  /** False for `replay`, which takes a turn without sleeping until it. */
  readonly sleeps: boolean;
  /** Replaces the digest behind ids, for `replay`, which stores no key. */
  readonly hash?: Hash;
  /** Whether the user's code may settle a charge, so that every one must stay open. */
  readonly exposesCharges: boolean;
  /** Fires when the client leaves. */
  signal?(): AbortSignal;
  /** A cost from the user's code, in place of the rule's own. */
  readonly costOf?: ((rule: Rule) => Promise<Amounts>) | undefined;
  readonly observe?: ((observation: Observation) => void) | undefined;
}

export type Stop = Ruling | { readonly rule: Rule; readonly badRequest: BadRequest };

/** One request's way through the rules. Stacked middlewares share one. */
export class Passage {
  readonly admissions: Admission[] = [];
  stop: Stop | undefined;

  /** Applies every matching rule in order. If one stops the request, the earlier ones refund it. */
  async run(policy: Policy, facts: Facts, host: Host): Promise<Stop | undefined> {
    const subject = new Subject(facts, policy.paths);
    const matches = matchingRules(policy, subject);
    const lastToRefuse = matches.findLastIndex(({ rule }) => !rule.shadow);
    try {
      for (const [index, { rule, matcher }] of matches.entries()) {
        const sighting = sight(subject, rule, matcher);
        this.stop = await this.#apply(policy, rule, sighting, host, index < lastToRefuse);
        if (this.stop) break;
      }
    } catch (error) {
      await this.#cancel();
      throw error;
    }
    if (this.stop && this.admissions.length > 0) await this.#cancel();
    return this.stop;
  }

  /** Refunds and resets, as the origin's status asks. It returns nothing if there are none. */
  conclude(status: number): Promise<unknown> | undefined {
    const work = this.admissions.flatMap((admission) => admission.conclude(status) ?? []);
    return work.length > 0 ? Promise.all(work) : undefined;
  }

  async #apply(
    policy: Policy,
    rule: Rule,
    sighting: Sighting,
    host: Host,
    mayBeCancelled: boolean,
  ): Promise<Stop | undefined> {
    let identity: Identity | undefined;
    try {
      identity = await identify(rule, sighting, host.hash);
    } catch (error) {
      if (!(error instanceof BadRequest)) throw error;
      host.observe?.({ rule, outcome: rule.shadow ? "shadowRefused" : "refused" });
      return rule.shadow ? undefined : { rule, badRequest: error };
    }
    if (!identity) return undefined;

    const cost = await (host.costOf?.(rule) ?? estimate(rule.prices, sighting));
    const plans = rule.plan ? await readOptional(rule.plan, sighting) : [];
    const order = {
      cost,
      plan: plans.length === 1 ? knownPlan(rule.terms, plans[0]) : undefined,
      maxWaitMs: rule.maxWaitMs,
      refundable: mayBeCancelled || host.exposesCharges || mayRefund(rule),
      freesSlots: true,
    };
    const client = host.clientFor(rule);
    const { id } = identity;
    const { reply, ticket } = await (host.sleeps && rule.maxWaitMs > 0 && !rule.shadow
      ? waitForTurn(client, id, order, host.signal?.())
      : reserve(client, id, order));

    host.observe?.({ rule, outcome: outcomeOf(rule, reply), counted: { identity, cost, reply } });
    const ruling = { rule, formats: rule.shadow ? [] : policy.headers, id, reply };
    if (!reply.decision.allowed && !rule.shadow) return ruling;
    this.admissions.push(new Admission(ruling, client, ticket));
    return undefined;
  }

  async #cancel(): Promise<void> {
    await Promise.all(this.admissions.map((admission) => admission.cancel()));
  }
}

function matchingRules(policy: Policy, subject: Subject): { rule: Rule; matcher: Matcher }[] {
  const isSparedBy = (matcher: Matcher) => subject.isSparedBy(matcher);
  const isCaughtBy = (matcher: Matcher) => subject.isCaughtBy(matcher);
  if (policy.exempt.some(isSparedBy)) return [];
  const matches = [];
  for (const rule of policy.rules) {
    const matcher = rule.match.find(isCaughtBy);
    if (matcher && !rule.except.some(isSparedBy)) matches.push({ rule, matcher });
  }
  return matches;
}

function sight(subject: Subject, { ipv6Prefix }: Rule, matcher: Matcher): Sighting {
  const route = subject.routeIn(matcher);
  const params =
    route === undefined
      ? undefined
      : (subject.paths.normalised.get(route) ?? subject.paths.asSent.get(route));
  return { facts: subject.facts, ipv6Prefix, route, params };
}

function mayRefund({ chargeOn, refundOn, isMetered }: Rule): boolean {
  return chargeOn !== undefined || refundOn !== undefined || isMetered;
}

function outcomeOf({ shadow }: Rule, { decision }: Reply): Outcome {
  if (decision.degraded) return "degraded";
  if (decision.allowed) return "allowed";
  return shadow ? "shadowRefused" : "refused";
}
