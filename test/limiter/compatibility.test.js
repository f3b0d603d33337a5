import { createHash } from "node:crypto";
import fc from "fast-check";
import { expect, test } from "vitest";
import { addressId, keyId } from "../../src/limiter/key-id.ts";
import { readTicket, writeTicket } from "../../src/limiter/ticket.ts";

// If one of these changes, every stored key is lost.
test.each([
  ["api", "192.0.2.7", "45755fb26c3b78a4217daef21093723a549997148a8371e452877f6f96cab34e"],
  [
    "login",
    '["192.0.2.7","a@example.com"]',
    "fabb3e498d9e802e2fea147298cd38c9d3f869ff091f88b65bb55ce74abe6a07",
  ],
  ["é", "\ud800 鍵", "5fd0a0ace875c6af151d4ff531b82fad47bf5b37e23e4a28952a4dc773b2f9c2"],
  ["api", "", "7ab2ecc865720a74d7a4c8432aa4e97f399dcda10911e88d78cc31a7534b35a6"],
])("the object of %j and %j keeps its name", (name, key, id) => {
  expect(keyId(name, key)).toBe(id);
  expect(
    createHash("sha256")
      .update(JSON.stringify([name, key]))
      .digest("hex"),
  ).toBe(id);
});

test("the object of a client without a key keeps its name", () => {
  expect(addressId("api", "192.0.2.7")).toBe(
    "16344cbd41539cfc5ff10c42ab07892db56752438512665590be1efe3589cc91",
  );
});

const TICKET = {
  id: "ab".repeat(32),
  number: 42,
  cost: { tokens: 2000 },
  plan: "pró",
  isLocal: false,
};
const TEXT =
  "1.WyJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiYWJhYmFiIiw0Mix7InRva2VucyI6MjAwMH0sInByJUMzJUIzIixmYWxzZV0=.61d6341ea41ab8ab";

test("a ticket of format 1 still opens", () => {
  expect(readTicket(TEXT, "api")).toEqual(TICKET);
  expect(readTicket(writeTicket(TICKET, "api"), "api")).toEqual(TICKET);
});

test("any damage to a ticket is a ConfigError", () => {
  const edit = fc.tuple(
    fc.nat(TEXT.length),
    fc.nat(3),
    fc.string({ unit: "binary", maxLength: 3 }),
  );
  const property = fc.property(edit, ([at, cut, inserted]) => {
    const damaged = TEXT.slice(0, at) + inserted + TEXT.slice(at + cut);
    fc.pre(damaged !== TEXT);
    expect(() => readTicket(damaged, "api")).toThrow("ticket: is missing, damaged");
  });
  fc.assert(property, { seed: 1, numRuns: 2000 });
});
