import { ConfigError, show } from "../core/errors.js";
import { parseEach } from "../core/fields.js";
import type { PolicyShape } from "./schema.js";

export interface Cors {
  readonly origins: readonly string[];
  readonly credentials: boolean;
}

export function parseCors(shape: NonNullable<PolicyShape["cors"]>): Cors {
  const origins = parseEach(shape.origins, "cors.origins", parseOrigin);
  const { credentials = false } = shape;
  if (credentials && origins.includes("*")) {
    const problem = 'with the origin "*" would let any site act as your users. List the origins.';
    throw new ConfigError("cors.credentials", problem);
  }
  return { origins, credentials };
}

function parseOrigin(text: string, field: string): string {
  if (text === "*") return text;
  if (/^[a-z][\w+.-]*:\/\/[^/?#*\s]+\/?$/i.test(text) && URL.canParse(text)) {
    const { protocol, host } = new URL(text);
    return `${protocol}//${host}`;
  }
  const fix = 'Write a scheme and a host, as in "https://app.example.com", or "*".';
  throw new ConfigError(field, `${show(text)} is not an origin. ${fix}`);
}
