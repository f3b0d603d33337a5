// Runs `wrangler dev` with a local admin token, and prints the dashboard's link once it is up.

import { spawn } from "node:child_process";
import { randomBytes } from "node:crypto";
import { appendFileSync, existsSync, readFileSync } from "node:fs";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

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
const wranglerDir = dirname(createRequire(import.meta.url).resolve("wrangler/package.json"));
const wrangler = spawn(
  process.execPath,
  [join(wranglerDir, "bin/wrangler.js"), "dev", ...process.argv.slice(2)],
  { stdio: ["inherit", "inherit", "inherit", "ipc"] },
);

// Wrangler tells its parent where it listens, which may not be the port that was asked for.
let shownPort;
wrangler.on("message", (message) => {
  const { event, ip, port } = typeof message === "string" ? JSON.parse(message) : message;
  if (event !== "DEV_SERVER_READY" || port === shownPort) return;
  shownPort = port;
  const host = /^(?:0\.0\.0\.0|127\.0\.0\.1|\*)$|:/.test(ip) ? "localhost" : ip;
  console.log(`Dashboard: http://${host}:${port}/_sluice/#token=${token}`);
});
for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => wrangler.kill(signal));
wrangler.on("exit", (code) => process.exit(code ?? 0));
