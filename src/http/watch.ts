// What it takes to pass a response on unchanged, and learn when it is over.

export interface Watcher {
  /** Sees each chunk. If it is set, the body is read to its end even after the client has left. */
  readonly feed: ((chunk: Uint8Array) => void) | undefined;
  onEnd(): void;
  onLeave(): void;
}

export interface Watched {
  readonly response: Response;
  /** For a client that has left without cancelling the response. */
  abandon(): void;
}
