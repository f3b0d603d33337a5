// Passes a response on unchanged, and says when it is over.

import { ignore } from "../limiter/promises.js";

export interface Watcher {
  /** Sees each chunk. If it is set, the body is read to its end even after the client has left. */
  readonly feed: ((chunk: Uint8Array) => void) | undefined;
  onEnd(): void;
  onLeave(): void;
}

/** What workerd adds to the web's own API. Node has none of it. */
interface Socket extends Pick<WebSocket, "addEventListener" | "send" | "close" | "binaryType"> {
  accept(): void;
}
declare const WebSocketPair: new () => { 0: Socket; 1: Socket };
type Pipe = TransformStream<Uint8Array, Uint8Array>;
declare const IdentityTransformStream: (new () => Pipe) | undefined;
declare const FixedLengthStream: new (length: number) => Pipe;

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
  const { readable, writable } = pipeFor(response.headers);
  const writer = writable.getWriter();
  let isAbandoned = false;
  let resume = ignore;

  function abandon(): void {
    if (isAbandoned) return;
    isAbandoned = true;
    watcher.onLeave();
    if (!watcher.feed) reader.cancel().catch(ignore);
    resume();
  }

  /** It also returns when the client has left, which a write alone may never show. */
  const write = (chunk: Uint8Array) =>
    new Promise<void>((resolve) => {
      resume = resolve;
      writer.write(chunk).then(resolve, abandon);
    });

  async function pump(): Promise<void> {
    for (let next = await reader.read(); !next.done; next = await reader.read()) {
      watcher.feed?.(next.value);
      if (!isAbandoned) await write(next.value);
    }
  }

  writer.closed.catch(abandon);
  pump()
    .finally(watcher.onEnd)
    .then(
      () => (isAbandoned ? writer.abort() : writer.close()),
      (error) => writer.abort(error),
    )
    .catch(ignore);
  return { response: new Response(readable, response), abandon };
}

/**
 * In workerd, a stream that is written in JavaScript loses `Content-Length`, and keeps a little
 * memory for every chunk. Its own pipes do neither.
 */
function pipeFor(headers: Headers): Pipe {
  if (typeof IdentityTransformStream === "undefined") return new TransformStream();
  const length = Number(headers.get("content-length"));
  // A compressed body is decoded on the way in, so the header does not describe this stream.
  const isSized = length > 0 && !headers.has("content-encoding");
  return isSized ? new FixedLengthStream(length) : new IdentityTransformStream();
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
