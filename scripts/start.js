// Runs `wrangler dev` with a local admin token, and prints the dashboard's link once it is up.

import { randomBytes } from "node:crypto";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { wranglerDev } from "./wrangler-dev.js";

const VARS_FILE = ".dev.vars";

function localToken() {
  const vars = existsSync(VARS_FILE) ? readFileSync(VARS_FILE, "utf8") : "";
  const known = /^ADMIN_TOKEN\s*=\s*["']?([^"'\r\n]+)/m.exec(vars)?.[1];
  if (known) return known;
  const token = randomBytes(24).toString("base64url");
  const separator = vars === "" || vars.endsWith("\n") ? "" : "\n";
  appendFileSync(VARS_FILE, `${separator}ADMIN_TOKEN=${token}\n`, { mode: 0o600 });
  return token;
}

const token = encodeURIComponent(localToken());
wranglerDev(process.argv.slice(2), (url) =>
  console.log(`Dashboard: ${url}/_sluice/#token=${token}`),
);
