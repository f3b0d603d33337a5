import { createHash, randomBytes } from "node:crypto";
import { once } from "node:events";
import { Agent, request } from "node:http";
import { brotliCompressSync, gzipSync } from "node:zlib";
import { afterAll, beforeAll, describe, expect, test } from "vitest";
import { WebSocket, WebSocketServer } from "ws";
import {
  gatewaySource,
  send,
  startGateway,
  startOrigin,
  startWorkers,
  stopAll,
} from "../support/runtime.js";

afterAll(stopAll);

const TEXT = "the same line again\n".repeat(500);
const COMPRESSED = { gzip: gzipSync(TEXT), br: brotliCompressSync(TEXT) };
const sha256 = (bytes) => createHash("sha256").update(bytes).digest("hex");
let origin;
let openStream;

const ROUTES = {
  "/redirect": (_, response) =>
    response
      .writeHead(302, {
        Location: `${origin.url}/next?a=1#b`,
        "Set-Cookie": ["a=1; Expires=Wed, 21 Oct 2037 07:28:00 GMT", "b=2"],
      })
      .end(),
  "/elsewhere": (_, response) =>
    response.writeHead(301, { Location: "https://other.example/x" }).end(),
  "/gzip": (_, response) =>
    response.writeHead(200, { "Content-Encoding": "gzip" }).end(COMPRESSED.gzip),
  "/br": (_, response) => response.writeHead(200, { "Content-Encoding": "br" }).end(COMPRESSED.br),
  "/204": (_, response) => response.writeHead(204).end(),
  "/304": (_, response) => response.writeHead(304, { ETag: '"v1"' }).end(),
  "/sized": (_, response) =>
    response
      .writeHead(200, { "Content-Length": TEXT.length, RateLimit: '"theirs";r=1;t=2' })
      .end(TEXT),
  "/range": ({ headers }, response) =>
    response
      .writeHead(206, { "Content-Range": `${headers.range.replace("=", " ")}/100` })
      .end("0123"),
  "/events": (_, response) => {
    openStream = response.writeHead(200, { "Content-Type": "text/event-stream" });
    response.write("data: first\n\n");
  },
  "/upload": async (incoming, response) =>
    response.end(sha256(Buffer.concat(await incoming.toArray()))),
};

beforeAll(async () => {
  origin = await startOrigin((incoming, response) => {
    const route = ROUTES[incoming.url] ?? (() => response.end("from the origin"));
    route(incoming, response);
  });
  new WebSocketServer({ server: origin.server }).on("connection", (socket) =>
    socket.on("message", (data, binary) =>
      String(data) === "bye" ? socket.close(4001, "done") : socket.send(data, { binary }),
    ),
  );
});

// A slot makes the gateway watch each response to its end, which must not show either.
describe.each([
  ["a rate", "100000/min"],
  ["a concurrent limit", { concurrent: 100 }],
])("behind %s", (_, limits) => {
  let gateway;
  const get = (path, options) => send(gateway.url, path, options);
  beforeAll(async () => {
    const rules = [
      { name: "closed", match: { path: "/closed" }, limits: "1/day" },
      { name: "all", limits },
    ];
    gateway = await startGateway({ rules }, { ORIGIN: origin.url, ORIGIN_SECRET: "ours" });
  });

  test("a redirect is passed back with both cookies, and points at the gateway", async () => {
    expect(await get("/redirect")).toMatchObject({
      status: 302,
      headers: {
        location: `${gateway.url}/next?a=1#b`,
        "set-cookie": ["a=1; Expires=Wed, 21 Oct 2037 07:28:00 GMT", "b=2"],
      },
    });
    expect((await get("/elsewhere")).headers.location).toBe("https://other.example/x");
  });

  test.each(["gzip", "br"])("a %s body arrives compressed and whole", async (encoding) => {
    const response = await gateway.fetch(`/${encoding}`, {
      headers: { "Accept-Encoding": encoding },
    });
    expect(response.headers.get("content-encoding")).toBe(encoding);
    expect(await response.text()).toBe(TEXT);
  });

  test("204, 304, HEAD, a range and a length are as the origin gave them", async () => {
    const length = { "content-length": String(TEXT.length) };
    expect(await get("/204")).toMatchObject({ status: 204, text: "" });
    expect(await get("/304")).toMatchObject({ status: 304, headers: { etag: '"v1"' } });
    expect(await get("/sized", { method: "HEAD" })).toMatchObject({ headers: length, text: "" });
    expect(origin.seen.at(-1).method).toBe("HEAD");
    expect(await get("/sized")).toMatchObject({ headers: length, text: TEXT });
    expect(await get("/range", { headers: { Range: "bytes=0-3" } })).toMatchObject({
      status: 206,
      headers: { "content-range": "bytes 0-3/100" },
      text: "0123",
    });
  });

  test("our RateLimit items follow the origin's own", async () => {
    expect((await get("/sized")).headers.ratelimit).toMatch(/^"theirs";r=1;t=2, "all\./);
  });

  test("an event arrives while its stream is still open", async () => {
    const reader = (await gateway.fetch("/events")).body
      .pipeThrough(new TextDecoderStream())
      .getReader();
    expect((await reader.read()).value).toBe("data: first\n\n");
    openStream.end("data: last\n\n");
    expect((await reader.read()).value).toBe("data: last\n\n");
  });

  test("a WebSocket carries text, bytes and its close code", async () => {
    const socket = new WebSocket(gateway.url.replace("http", "ws"));
    const [[upgrade]] = await Promise.all([once(socket, "upgrade"), once(socket, "open")]);
    expect(upgrade.headers.ratelimit).toContain('"all.');
    for (const [message, isBinary] of [
      ["hello", false],
      [Buffer.from([0, 255]), true],
    ]) {
      socket.send(message);
      expect(await once(socket, "message")).toEqual([Buffer.from(message), isBinary]);
    }
    socket.send("bye");
    expect(await once(socket, "close")).toEqual([4001, Buffer.from("done")]);
  });

  test("a 50 MB upload reaches the origin while it is still being sent", async () => {
    const bytes = randomBytes(50_000_000);
    const upload = request(`${gateway.url}/upload`, {
      method: "POST",
      headers: { "Content-Length": bytes.length },
    });
    upload.write(bytes.subarray(0, 1000));
    const [incoming] = await once(origin.server, "request");
    expect(incoming.headers["content-length"]).toBe("50000000");
    upload.end(bytes.subarray(1000));
    const [response] = await once(upload, "response");
    expect(String(Buffer.concat(await response.toArray()))).toBe(sha256(bytes));
  });

  test("a refused POST with a large body is answered, and so is the next request", async () => {
    const agent = new Agent({ keepAlive: true, maxSockets: 1 });
    await get("/closed");
    for (let round = 0; round < 3; round++) {
      expect(
        (await get("/closed", { agent, method: "POST", body: Buffer.alloc(5_000_000) })).status,
      ).toBe(429);
      expect((await get("/", { agent })).status).toBe(200);
    }
    agent.destroy();
  });

  test("the forwarding headers replace what the client sent", async () => {
    const forged = {
      "X-Forwarded-For": "1.1.1.1",
      "X-Forwarded-Host": "a",
      "X-Forwarded-Proto": "b",
      "X-Origin-Secret": "c",
    };
    await get("/", { headers: { ...forged, "CF-Connecting-IP": "192.0.2.7", "X-Other": "kept" } });
    expect(origin.seen.at(-1).headers).toMatchObject({
      "x-forwarded-for": "192.0.2.7",
      "x-forwarded-host": new URL(gateway.url).host,
      "x-forwarded-proto": "http",
      "x-origin-secret": "ours",
      "x-other": "kept",
    });
  });

  test.each([
    "//other.example/x",
    "/@other.example",
    "/a%0Ab?q=%zz&",
    "/%",
    "/%c0%af/%00",
    "/a?",
    `/${"x/".repeat(3000)}`,
  ])("the odd path %#  reaches the origin as it was sent", async (path) => {
    expect((await get(path)).text).toBe("from the origin");
    expect(origin.seen.at(-1).url).toBe(path);
  });
});

describe("ORIGIN", () => {
  const policy = { rules: [{ name: "all", limits: "100/min", refundOn: ["5xx"] }] };

  test("may have a path, which a Location loses again", async () => {
    const based = await startOrigin((_, response) =>
      response.writeHead(302, { Location: "/base/next" }).end(),
    );
    const gateway = await startGateway(policy, { ORIGIN: `${based.url}/base/` });
    expect((await send(gateway.url, "/a?b")).headers.location).toBe(`${gateway.url}/next`);
    expect(based.seen[0].url).toBe("/base/a?b");
  });

  test("that is unreachable is a 502, and the charge stands", async () => {
    const gone = await startOrigin();
    gone.stop();
    const gateway = await startGateway(policy, { ORIGIN: gone.url });
    expect(await send(gateway.url, "/")).toMatchObject({
      status: 502,
      headers: { "x-ratelimit-remaining": "99" },
    });
  });

  test("may be a service binding, the zone, or the demo", async () => {
    const source = gatewaySource(policy);
    const echo =
      "export default { fetch: (request) => new Response('service ' + new URL(request.url).pathname) }";
    const { urls } = await startWorkers([
      { source, serviceBindings: { ORIGIN: "worker-3" } },
      { source, bindings: { ORIGIN: "zone" }, outboundService: "worker-3" },
      { source, bindings: { ORIGIN: "demo" } },
      { source: echo },
    ]);
    expect((await send(urls[0], "/a")).text).toBe("service /a");
    expect((await send(urls[1], "/b")).text).toBe("service /b");
    expect(JSON.parse((await send(urls[2], "/c")).text)).toMatchObject({
      method: "GET",
      path: "/c",
    });
  });
});
