// `npm run example -- login` runs examples/login. Further arguments go to wrangler.

import { readdirSync } from "node:fs";
import { wranglerDev } from "./wrangler-dev.js";

const [name, ...args] = process.argv.slice(2);
const examples = readdirSync("examples").filter((entry) => !entry.includes("."));
if (!examples.includes(name)) {
  console.error(
    `Name an example, as in: npm run example -- login\nThere are: ${examples.join(", ")}`,
  );
  process.exit(2);
}
wranglerDev(["--config", `examples/${name}/wrangler.toml`, ...args]);
