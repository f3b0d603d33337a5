export interface Resolvers<T> {
  readonly promise: Promise<T>;
  resolve(value: T): void;
  reject(error: unknown): void;
}

/**
 * In workerd, a promise that another request resolves must come from `Promise.withResolvers`: under
 * load, one from `new Promise` fails with cross-request I/O errors. Node 20 has only the latter.
 */
export function deferred<T>(): Resolvers<T> {
  if (Promise.withResolvers) return Promise.withResolvers<T>();
  let resolvers!: Omit<Resolvers<T>, "promise">;
  const promise = new Promise<T>((resolve, reject) => {
    resolvers = { resolve, reject };
  });
  return { promise, ...resolvers };
}

export function timedOut(timeoutMs: number): Error {
  return new Error(`The key's object did not answer within ${timeoutMs} ms.`);
}

/** For a promise whose failure is dealt with elsewhere, or does not matter. */
export function ignore(): void {}

/** Ends early, without an error, if the signal aborts. */
export function sleep(ms: number, signal?: AbortSignal): Promise<void> {
  return new Promise((resolve) => {
    const wake = () => {
      clearTimeout(timer);
      signal?.removeEventListener("abort", wake);
      resolve();
    };
    const timer = setTimeout(wake, ms);
    signal?.addEventListener("abort", wake);
  });
}
