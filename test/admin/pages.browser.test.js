// The pages, in Chromium. SCREENSHOTS=dir saves a picture of each state.

import { execFileSync } from "node:child_process";
import { writeFileSync } from "node:fs";
import { join } from "node:path";
import { pathToFileURL } from "node:url";
import { chromium } from "playwright-core";
import { afterAll, afterEach, beforeAll, expect, test } from "vitest";
import { countStatuses, inTurn } from "../support/calls.js";
import { cli } from "../support/cli.js";
import { scratchDir, startGateway, startOrigin, stopAll } from "../support/runtime.js";

const MARKUP = '<img src=x onerror="document.title=1">';
const policy = {
  rules: [
    { name: "api", limits: ["5/h", { quota: "1000/month" }], plans: { pro: "50/h", [MARKUP]: [] } },
    { name: MARKUP, shadow: true, key: ["path", "header:x-key"], limits: "1/h" },
  ],
};
const bindings = { ORIGIN: "demo", ADMIN_TOKEN: "right" };
let browser;

beforeAll(async () => {
  const executablePath =
    process.env.CHROMIUM ?? execFileSync("which", ["chromium"], { encoding: "utf8" }).trim();
  browser = await chromium.launch({ executablePath, args: ["--disable-gpu", "--disable-quic"] });
});
afterEach(stopAll);
afterAll(() => browser?.close());

async function open(url, options) {
  const page = await browser.newPage({ viewport: { width: 1280, height: 800 }, ...options });
  const requested = [];
  const problems = [];
  page.on("request", (request) => requested.push(request.url()));
  page.on("pageerror", (error) => problems.push(error.message));
  page.on(
    "console",
    (message) => /Content Security/.test(message.text()) && problems.push(message.text()),
  );
  await page.goto(url);
  const { SCREENSHOTS } = process.env;
  return {
    page,
    requested,
    problems,
    sees: (text) => page.getByText(text).first().waitFor(),
    click: (name) => page.getByRole("button", { name, exact: true }).click(),
    shoot: (name) =>
      SCREENSHOTS &&
      page.screenshot({
        path: join(SCREENSHOTS, `${name}.png`),
        fullPage: true,
        animations: "disabled",
      }),
  };
}

const visit = (gateway, path = "/") =>
  gateway.fetch(path, { headers: { "CF-Connecting-IP": "192.0.2.7", "X-Key": MARKUP } });

test("an operator sees traffic charted, blocks a key, sees its 429, and unblocks it", async () => {
  const gateway = await startGateway(policy, bindings);
  const { page, sees, click, shoot, requested, problems } = await open(`${gateway.url}/_sluice/`);
  await page.getByLabel("Admin token").fill("wrong");
  await page.keyboard.press("Enter");
  await sees("The admin token is wrong.");
  await shoot("sign-in");
  await page.getByLabel("Admin token").fill("right");
  await page.keyboard.press("Enter");
  await sees("No requests in this span");
  await shoot("empty");

  expect(await countStatuses(await inTurn(8, () => visit(gateway, `/${MARKUP}`)))).toEqual({
    200: 5,
    429: 3,
  });
  await page.getByLabel("Rule to chart").selectOption("api");
  await page.locator(".tile.refused span", { hasText: /^3$/ }).waitFor();
  expect(await page.locator(".tile span").allTextContents()).toEqual(["5", "3", "0", "0"]);
  expect(await page.locator(".chart rect.refused").count()).toBeGreaterThan(0);

  await click("192.0.2.7");
  await sees("0 of 5 left");
  await click("Unblock");
  await sees("the key is still limited");
  await shoot("limited");
  await click("Reset usage");
  await sees("5 of 5 left");
  await click("Block");
  await sees("Blocked. The key passes again in 1 h.");
  expect(await (await visit(gateway)).json()).toMatchObject({ status: 429, reason: "blocked" });
  await click("Unblock");
  await sees("The key can pass now.");
  expect((await visit(gateway)).status).toBe(200);
  await click("Assign");
  await sees("49 of 50 left");
  await page.getByLabel("Block for").fill("soon");
  await click("Block");
  await sees('"soon" is not a duration');

  await gateway.stop();
  await sees("The gateway did not answer");
  await shoot("error");
  expect(await page.locator("#rules").textContent()).toContain(MARKUP);
  expect([await page.locator("img").count(), problems]).toEqual([0, []]);
  expect(requested.filter((url) => !url.startsWith(gateway.url))).toEqual([]);
});

test("the dashboard opens from its link, fits a dark phone, and works by keyboard", async () => {
  const gateway = await startGateway(policy, bindings);
  await countStatuses(await inTurn(8, () => visit(gateway)));
  const phone = { viewport: { width: 360, height: 740 }, colorScheme: "dark" };
  const { page, sees, shoot } = await open(`${gateway.url}/_sluice/#token=right`, phone);
  await sees("192.0.2.7");
  expect(page.url()).not.toContain("right");
  const isOnKeyField = () =>
    page.evaluate(() => document.activeElement.matches("#lookup-fields input"));
  for (let presses = 0; presses < 20 && !(await isOnKeyField()); presses++)
    await page.keyboard.press("Tab");
  await page.keyboard.type("::ffff:192.0.2.7\n");
  await sees("0 of 5 left");
  await shoot("phone");
  expect(await page.evaluate(() => document.documentElement.scrollWidth)).toBe(360);
});

test("the demo's bucket drains", async () => {
  const gateway = await startGateway(
    { rules: [{ name: "api", limits: { rate: "30/h", burst: 10 } }] },
    bindings,
  );
  const { page, sees, click, shoot, problems } = await open(gateway.url);
  await page.locator("#level", { hasText: "8" }).waitFor();
  await shoot("demo");
  await click("Send 15 at once");
  await sees("Refused. Retry after");
  await page.locator("#level", { hasText: /^0$/ }).waitFor();
  expect(problems).toEqual([]);
});

test("a page on another origin reads a 429 and its headers", async () => {
  const site = await startOrigin((_, response) =>
    response.writeHead(200, { "Content-Type": "text/html" }).end("<p>app"),
  );
  const gateway = await startGateway(
    { cors: { origins: [site.url] }, rules: [{ name: "api", limits: "1/h" }] },
    bindings,
  );
  const { page } = await open(site.url);
  const call = () =>
    page.evaluate(async (url) => {
      const { status, headers } = await fetch(url, {
        method: "PUT",
        headers: { "X-Key": "preflighted" },
      });
      return [
        status,
        headers.has("Retry-After"),
        headers.has("RateLimit"),
        headers.get("X-RateLimit-Remaining"),
      ];
    }, gateway.url);
  expect(await inTurn(2, call)).toEqual([
    [200, false, true, "0"],
    [429, true, true, "0"],
  ]);
});

test("the replay report charts a log, and shows its markup as text", async () => {
  const cwd = scratchDir();
  const line = (i) =>
    `192.0.2.${i % 3} - - [29/Jan/2026:10:00:${10 + Math.floor(Math.sqrt(i))} +0000] "GET / HTTP/1.1" 200 5`;
  writeFileSync(
    join(cwd, "a.log"),
    [MARKUP, ...Array.from({ length: 400 }, (_, i) => line(i))].join("\n"),
  );
  writeFileSync(join(cwd, "policy.toml"), `[[rules]]\nname = '${MARKUP}'\nlimits = "5/s"`);
  await cli(["replay", "a.log", "--html", "report.html"], { cwd });
  const { page, requested } = await open(pathToFileURL(join(cwd, "report.html")).href);
  expect(await page.getByText(MARKUP).count()).toBe(2);
  expect(await page.locator(".chart rect.refused").count()).toBeGreaterThan(0);
  expect([await page.locator("img").count(), requested.length]).toEqual([0, 1]);
});
