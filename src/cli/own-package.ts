// What the installed package knows about itself.

import { existsSync, readFileSync } from "node:fs";
import { dirname, join, relative, resolve, sep } from "node:path";
import { fileURLToPath } from "node:url";

interface Manifest {
  readonly version: string;
  readonly peerDependencies: { readonly hono: string };
  readonly devDependencies: { readonly wrangler: string };
}

interface Lock {
  readonly packages?: Readonly<Record<string, { readonly resolved?: string }>>;
}

export const PACKAGE_DIR = resolve(fileURLToPath(new URL("../..", import.meta.url)));

export const manifest: Manifest = JSON.parse(
  readFileSync(join(PACKAGE_DIR, "package.json"), "utf8"),
);

/** How a project in `projectDir` can depend on this very package, the way it was installed. */
export function dependencyFor(projectDir: string): string {
  const fileSpec = (path: string) => `file:${relative(projectDir, path).replaceAll(sep, "/")}`;
  // npm records beside its packages where each came from. A checkout or a global install has no record.
  const modulesDir = dirname(PACKAGE_DIR);
  const lockFile = join(modulesDir, ".package-lock.json");
  const lock: Lock = existsSync(lockFile) ? JSON.parse(readFileSync(lockFile, "utf8")) : {};
  const entry = lock.packages?.["node_modules/edge-sluice"];
  if (!entry) return fileSpec(PACKAGE_DIR);

  const { resolved } = entry;
  const isFromRegistry = !resolved || resolved.includes("/edge-sluice/-/");
  if (isFromRegistry) return `^${manifest.version}`;
  if (!resolved.startsWith("file:")) return resolved;
  const tarball = resolve(dirname(modulesDir), resolved.slice("file:".length));
  return fileSpec(existsSync(tarball) ? tarball : PACKAGE_DIR);
}
