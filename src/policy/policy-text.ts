import { ConfigError } from "../core/errors.js";
import { type Policy, parsePolicy } from "./policy.js";
import { lineOfField, readToml } from "./toml.js";

/** As `parsePolicy`, from TOML, with the line added to any error. */
export function parsePolicyText(text: string, customNames?: readonly string[]): Policy {
  const input = readToml(text);
  try {
    return parsePolicy(input, customNames);
  } catch (error) {
    if (error instanceof ConfigError) {
      const line = lineOfField(text, error.field);
      if (line !== undefined) error.message += ` (line ${line})`;
    }
    throw error;
  }
}
