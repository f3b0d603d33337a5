import { ignore } from "../limiter/promises.js";

const MAX_DRAIN_BYTES = 64 * 1024 * 1024;
const MAX_DRAIN_MS = 2000;

/**
 * Reads and discards the body of a request that is answered without it. Left unread, it resets the
 * connection, and the client sees that instead of the answer.
 */
export async function drain(request: Request): Promise<void> {
  const { body } = request;
  if (!body || body.locked || request.bodyUsed) return;
  if (Number(request.headers.get("content-length")) > MAX_DRAIN_BYTES) return;
  const reader = body.getReader();
  const giveUp = () => reader.cancel().catch(ignore);
  const timer = setTimeout(giveUp, MAX_DRAIN_MS);
  try {
    for (let bytes = 0; bytes <= MAX_DRAIN_BYTES; ) {
      const { done, value } = await reader.read();
      if (done) return;
      bytes += value.byteLength;
    }
    void giveUp();
  } catch {
    // The client has gone, and needs no answer.
  } finally {
    clearTimeout(timer);
  }
}
