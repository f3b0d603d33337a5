import { DurableObject } from "cloudflare:workers";
import type { Answer, Call } from "../core/call.js";
import type { Terms } from "../core/terms.js";
import { Keeper } from "./keeper.js";

/**
 * The Durable Object behind one key. Export it from your Worker, and bind it as `LIMITER` with
 * SQLite storage. Use it through `createLimiter`: its methods are not public interface.
 */
export class LimiterObject extends DurableObject<unknown> {
  readonly #keeper: Keeper;

  constructor(ctx: DurableObjectState, env: unknown) {
    super(ctx, env);
    this.#keeper = new Keeper(ctx.storage);
    const { loading } = this.#keeper;
    if (loading) void ctx.blockConcurrencyWhile(() => loading);
  }

  /** @internal */
  decide(terms: Terms, calls: readonly Call[]): Answer[] {
    return this.#keeper.decide(terms, calls);
  }

  override alarm(): Promise<void> {
    return this.#keeper.cleanUp();
  }
}
