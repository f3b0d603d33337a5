import { spawn } from "node:child_process";
import { createRequire } from "node:module";
import { dirname, join } from "node:path";

/** Runs `wrangler dev` for as long as this process lives. `onReady` gets the URL that it serves. */
export function wranglerDev(args, onReady) {
  const dir = dirname(createRequire(import.meta.url).resolve("wrangler/package.json"));
  const wrangler = spawn(process.execPath, [join(dir, "bin/wrangler.js"), "dev", ...args], {
    stdio: ["inherit", "inherit", "inherit", "ipc"],
  });
  // Wrangler tells its parent where it listens, which may not be the port that was asked for.
  wrangler.once("message", (message) => {
    const { ip, port } = JSON.parse(message);
    const host = /^(?:0\.0\.0\.0|127\.0\.0\.1|\*)$|:/.test(ip) ? "localhost" : ip;
    onReady?.(`http://${host}:${port}`);
  });
  for (const signal of ["SIGINT", "SIGTERM"]) process.on(signal, () => wrangler.kill(signal));
  wrangler.on("exit", (code) => process.exit(code ?? 0));
}
