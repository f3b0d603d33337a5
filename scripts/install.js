// Installs the dependencies if they are missing or older than the lock file.

import { execSync } from "node:child_process";
import { statSync } from "node:fs";

const changedAt = (path) => statSync(path, { throwIfNoEntry: false })?.mtimeMs ?? 0;

// npm writes the two files moments apart, in either order.
const SLACK_MS = 5000;

if (changedAt("node_modules/.package-lock.json") + SLACK_MS < changedAt("package-lock.json")) {
  // To standard error, because `npm pack` prints the tarball's name on standard output.
  execSync("npm ci --include=dev --no-dry-run", { stdio: ["ignore", 2, 2] });
}
