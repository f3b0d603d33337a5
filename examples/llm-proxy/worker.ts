import { createGateway } from "edge-sluice/worker";
import { Hono } from "hono";
import { streamSSE } from "hono/streaming";
import policy from "./policy.toml";

export { LimiterObject } from "edge-sluice/worker";

// This stands in for the model. For a real one, drop `origin` and set ORIGIN to its URL.
const model = new Hono().post("/v1/chat/completions", (c) =>
  streamSSE(c, async (stream) => {
    for (const content of ["Hello", " there."]) {
      await stream.writeSSE({ data: JSON.stringify({ choices: [{ delta: { content } }] }) });
    }
    await stream.writeSSE({ data: JSON.stringify({ usage: { total_tokens: 500 } }) });
    await stream.writeSSE({ data: "[DONE]" });
  }),
);

export default createGateway(policy, { origin: model });
