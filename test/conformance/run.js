// `npm run test:conformance -- DIR` checks the product against outside data: a real access log, a
// real LLM trace, and figures from other limiters' tests. Further arguments go to vitest.

import { spawnSync } from "node:child_process";
import { existsSync } from "node:fs";
import { resolve } from "node:path";

const [dir, ...args] = process.argv.slice(2);
const CONFORMANCE_DIR = resolve(process.env.INIT_CWD ?? ".", dir ?? "");
if (dir === undefined || !existsSync(resolve(CONFORMANCE_DIR, "data/access.log"))) {
  console.error("Name the folder that holds data/ and cases/: npm run test:conformance -- DIR");
  process.exit(2);
}
const vitest = ["node_modules/vitest/vitest.mjs", "run", "--project", "conformance", ...args];
const options = { stdio: "inherit", env: { ...process.env, CONFORMANCE_DIR } };
process.exit(spawnSync(process.execPath, vitest, options).status ?? 1);
