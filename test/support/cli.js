import { execFile } from "node:child_process";
import { join } from "node:path";
import { ROOT } from "./runtime.js";

/** Runs a program to its end. It does not throw at a failure: `status` tells. */
export function execute(program, args, { input = "", env, ...options } = {}) {
  return new Promise((resolve) => {
    const settings = { env: { ...process.env, ...env }, maxBuffer: 2 ** 26, ...options };
    const child = execFile(program, args, settings, (error, stdout, stderr) =>
      resolve({ status: error ? error.code : 0, stdout, stderr }),
    );
    child.stdin.on("error", () => {}).end(input);
  });
}

export const cli = (args, options) =>
  execute(process.execPath, [join(ROOT, "dist/cli/main.js"), ...args], options);
