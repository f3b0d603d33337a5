import { afterAll, expect, test } from "vitest";
import { execute } from "../support/cli.js";
import { startGateway, stopAll } from "../support/runtime.js";

afterAll(stopAll);

const hasPromtool = (await execute("promtool", ["--version"])).status === 0;

test.runIf(hasPromtool)("promtool accepts the metrics, whatever a rule is called", async () => {
  const rules = ["api", 'a "b" \\n } é'].map((name) => ({ name, limits: "1/h" }));
  const gateway = await startGateway({ rules }, { ORIGIN: "demo", ADMIN_TOKEN: "t" });
  await gateway.fetch("/");
  const input = await (
    await gateway.fetch("/_sluice/metrics", { headers: { Authorization: "Bearer t" } })
  ).text();
  expect(input).toContain('{rule="api",outcome="allowed"} 1\n');
  expect(await execute("promtool", ["check", "metrics"], { input })).toEqual({
    status: 0,
    stdout: "",
    stderr: "",
  });
});
