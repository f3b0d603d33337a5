import { createReadStream } from "node:fs";
import { pipeline, Readable } from "node:stream";
import { createGunzip } from "node:zlib";
import { MAX_LOG_LINE_BYTES } from "../../core/bounds.js";

/**
 * Yields a log's lines, some at a time. `readline` would hold a line of any length, so here a long
 * one is cut just past the bound.
 */
export async function* readLines(file: string): AsyncGenerator<string[]> {
  const decoder = new TextDecoder();
  let unfinished = "";
  for await (const chunk of await unzipped(file === "-" ? process.stdin : createReadStream(file))) {
    // A carriage return at the very end may be the first half of a CRLF.
    const lines = (unfinished + decoder.decode(chunk, { stream: true })).split(/\r\n|\n|\r(?!$)/);
    const last = lines.pop() ?? "";
    unfinished =
      last.length > MAX_LOG_LINE_BYTES + 2 ? last.slice(0, MAX_LOG_LINE_BYTES + 1) : last;
    yield lines;
  }
  yield [unfinished];
}

/** Told by its first byte rather than its name, since standard input has none. */
async function unzipped(source: Readable): Promise<AsyncIterable<Uint8Array>> {
  const chunks: AsyncIterableIterator<Uint8Array> = source[Symbol.asyncIterator]();
  const first = await chunks.next();
  async function* whole() {
    if (!first.done) yield first.value;
    yield* chunks;
  }
  if (first.value?.[0] !== 0x1f) return whole();
  return pipeline(Readable.from(whole()), createGunzip(), () => {});
}
