// A policy as users write it in code. `schema.ts` holds the same shape for run time.

import type { LimiterSettings } from "../limiter/types.js";
import type { DurationText } from "../limiter/written.js";

type OneOrMany<T> = T | readonly T[];

type PlainSource = "ip" | "global" | "path" | "route" | "method" | "country" | "asn" | "bearer";
type NamedSource =
  `${"header" | "cookie" | "query" | "param" | "body" | "jwt" | "custom"}:${string}`;

/** A misspelt source is a compile error, while a plain `string` is checked when it is parsed. */
export type SourceText<S extends string> = string extends S
  ? S
  : S extends PlainSource | NamedSource
    ? S
    : PlainSource | NamedSource;

/** Every field that is set must hold. */
interface Matcher {
  /** Patterns in Hono's syntax, such as `"/v1/*"` or `"/users/:id"`. */
  path?: OneOrMany<string>;
  host?: OneOrMany<string>;
  /** `GET` also matches `HEAD`. */
  methods?: OneOrMany<string>;
  /** Addresses or CIDR ranges. */
  ips?: OneOrMany<string>;
  /** A value, a prefix that ends in `*`, or `true` or `false` for presence. */
  headers?: Readonly<Record<string, string | boolean>>;
}

interface CostTable {
  default?: number;
  /** Where the request states its cost, such as `"body:max_tokens"`. */
  request?: string;
  methods?: Readonly<Record<string, number>>;
  /** Added for each started KiB of the request's body. */
  perKiB?: number;
  /** Where the response gives the true cost: `"header:N"` or `"body:a.b"`. Several are summed. */
  response?: OneOrMany<string>;
}

/** Such as `401` or `"5xx"`. */
type Statuses = OneOrMany<number | string>;

export interface Rule<T extends string = string, S extends string = string>
  extends LimiterSettings<T> {
  match?: OneOrMany<Matcher>;
  except?: OneOrMany<Matcher>;
  /** Whom to count. Default `"ip"`. */
  key?: OneOrMany<SourceText<S>>;
  /** Count by address (the default), skip the rule, or answer 400. */
  onMissingKey?: "ip" | "skip" | "reject";
  /** The bits of an IPv6 address that make one client. Default 64. */
  ipv6Prefix?: number;
  /** The source that names the plan, normally `"jwt:plan"`. */
  plan?: SourceText<S>;
  cost?: number | Readonly<Record<string, number | CostTable>>;
  /** Refund the charge unless the response has one of these statuses. */
  chargeOn?: Statuses;
  refundOn?: Statuses;
  resetOn?: Statuses;
  /** Hold a request for up to this long rather than refuse it. */
  maxWait?: DurationText<T>;
  /** Decide and count, but never refuse, delay, block or add headers. */
  shadow?: boolean;
}

export interface SharedSettings {
  /** Default: both. With `[]`, a refusal has only `Retry-After`. */
  headers?: readonly ("draft-10" | "legacy")[];
  jwt?: {
    /** The name of the binding that holds the HMAC secret. */
    secret?: string;
    /** The URL of a JSON Web Key Set. */
    jwks?: string;
    issuer?: OneOrMany<string>;
    audience?: OneOrMany<string>;
  };
}

export interface Policy<T extends string = string, S extends string = string>
  extends SharedSettings,
    Pick<Rule<T>, "onFailure" | "timeout" | "shadow"> {
  /** Every matching rule applies, in this order. */
  rules: readonly Rule<T, S>[];
  exempt?: OneOrMany<Matcher>;
  cors?: { origins: OneOrMany<string>; credentials?: boolean };
}
