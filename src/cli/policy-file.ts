import { readFile } from "node:fs/promises";
import { ConfigError } from "../core/errors.js";
import type { Policy } from "../policy/policy.js";
import { parsePolicyText } from "../policy/policy-text.js";
import { Failure, fileFailure } from "./failure.js";

export async function readPolicy(file: string): Promise<Policy> {
  try {
    return parsePolicyText(await readFile(file, "utf8"));
  } catch (error) {
    if (error instanceof ConfigError) throw new Failure(`${file}: ${error.message}`);
    throw fileFailure(file, error);
  }
}
