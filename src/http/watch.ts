// Passes a response on unchanged, and says when it is over.

import { ignore } from "../limiter/promises.js";

export interface Watcher {
  /** Sees each chunk. If it is set, the body is read to its end even after the client has left. */
  readonly feed: ((chunk: Uint8Array) => void) | undefined;
  onEnd(): void;
  onLeave(): void;
}

/** What workerd adds to the web's own API. Node has neither, and never gets as far as using them. */
interface Socket extends Pick<WebSocket, "addEventListener" | "send" | "close" | "binaryType"> {
  accept(): void;
}
declare const WebSocketPair: new () => { 0: Socket; 1: Socket };
declare const FixedLengthStream:
  | (new (
      length: number,
    ) => TransformStream<Uint8Array, Uint8Array>)
  | undefined;

export interface Watched {
  readonly response: Response;
  /** For a client that has left without cancelling the response. */
  abandon(): void;
}

export function watch(response: Response, watcher: Watcher): Watched {
  const socket: Socket | null | undefined = Reflect.get(response, "webSocket");
  if (socket) return watchSocket(response, socket, watcher);
  if (response.body) return watchBody(response, response.body, watcher);
  watcher.onEnd();
  return { response, abandon() {} };
}

function watchBody(response: Response, body: ReadableStream, watcher: Watcher): Watched {
  const reader: ReadableStreamDefaultReader<Uint8Array> = body.getReader();
  let isAbandoned = false;
  let pending: Promise<Uint8Array | undefined> | undefined;

  /** workerd allows one read at a time, so reading on joins one that the client had begun. */
  function read(): Promise<Uint8Array | undefined> {
    pending ??= readChunk().finally(() => {
      pending = undefined;
    });
    return pending;
  }

  async function readChunk(): Promise<Uint8Array | undefined> {
    try {
      const { done, value } = await reader.read();
      if (done) watcher.onEnd();
      else watcher.feed?.(value);
      return value;
    } catch (error) {
      watcher.onEnd();
      throw error;
    }
  }

  async function readOn(): Promise<void> {
    if (!watcher.feed) await reader.cancel();
    while (await read());
  }

  function abandon(): void {
    if (isAbandoned) return;
    isAbandoned = true;
    watcher.onLeave();
    readOn().catch(() => watcher.onEnd());
  }

  const stream = new ReadableStream<Uint8Array>({
    async pull(controller) {
      const chunk = await read();
      if (isAbandoned) controller.error(new Error("The client has left."));
      else if (chunk) controller.enqueue(chunk);
      else controller.close();
    },
    cancel: abandon,
  });
  return { response: new Response(withLength(stream, response.headers), response), abandon };
}

/** workerd drops `Content-Length` unless the stream itself knows it. */
function withLength(stream: ReadableStream<Uint8Array>, headers: Headers): ReadableStream {
  const length = Number(headers.get("content-length"));
  // A compressed body is decoded on the way in, so the header does not describe this stream.
  if (!length || headers.has("content-encoding") || typeof FixedLengthStream === "undefined") {
    return stream;
  }
  const { readable, writable } = new FixedLengthStream(length);
  stream.pipeTo(writable).catch(ignore);
  return readable;
}

/** A socket that is handed on cannot be seen to close, so the Worker relays between two. */
function watchSocket(response: Response, origin: Socket, watcher: Watcher): Watched {
  const { 0: client, 1: relay } = new WebSocketPair();
  const close = (code?: number, reason?: string) => {
    // These codes describe a close that had none, and may not be sent.
    const isReserved = code === undefined || [1005, 1006, 1015].includes(code);
    for (const socket of [origin, relay]) {
      try {
        if (isReserved) socket.close();
        else socket.close(code, reason);
      } catch {
        // It had closed already.
      }
    }
    watcher.onEnd();
  };
  const forward = (from: Socket, to: Socket) => {
    from.binaryType = "arraybuffer";
    from.accept();
    from.addEventListener("message", ({ data }) => to.send(data));
    from.addEventListener("close", ({ code, reason }) => close(code, reason));
    from.addEventListener("error", () => close(1011));
  };
  forward(origin, relay);
  forward(relay, origin);
  const init = { status: response.status, headers: response.headers, webSocket: client };
  return { response: new Response(null, init as ResponseInit), abandon: () => close(1001) };
}
