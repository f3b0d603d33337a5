import { createRemoteJWKSet, errors, type JWTPayload, jwtVerify } from "jose";
import { ConfigError, show } from "../core/errors.js";
import type { Fields } from "../core/fields.js";
import type { Report } from "../limiter/report.js";
import type { PolicyShape } from "./schema.js";

/** Gives a token's claims, or none if it is expired, unsigned or signed by anyone else. */
export type Verifier = (
  token: string | undefined,
  env: Fields,
  report: Report,
) => Promise<JWTPayload>;

const HMAC_ALGORITHMS = ["HS256", "HS384", "HS512"];

export function createVerifier(shape: NonNullable<PolicyShape["jwt"]>): Verifier {
  const { secret, jwks, issuer, audience } = shape;
  if ((secret === undefined) === (jwks === undefined)) {
    throw new ConfigError(
      "jwt",
      'needs either "secret" (the name of a binding) or "jwks" (a URL).',
    );
  }
  if (secret !== undefined && !/^[a-z_]\w{0,63}$/i.test(secret)) {
    // Not shown, because it is probably the secret itself.
    const fix = 'Write "JWT_SECRET", and set it with `wrangler secret put JWT_SECRET`.';
    throw new ConfigError("jwt.secret", `is not the name of a binding. ${fix}`);
  }
  const keySet = jwks === undefined ? undefined : createRemoteJWKSet(parseUrl(jwks));
  const expected = { ...(issuer && { issuer }), ...(audience && { audience }) };

  return async (token, env, report) => {
    const key = keySet ?? secretFrom(env, String(secret));
    if (token === undefined) return {};
    try {
      const verified =
        key instanceof Uint8Array
          ? jwtVerify(token, key, { ...expected, algorithms: HMAC_ALGORITHMS })
          : jwtVerify(token, key, expected);
      return (await verified).payload;
    } catch (cause) {
      if (keySet && isKeySetFailure(cause)) {
        report(new Error("The key set at jwt.jwks could not be loaded.", { cause }));
      }
      return {};
    }
  };
}

function isKeySetFailure(error: unknown): boolean {
  if (!(error instanceof errors.JOSEError)) return true;
  return ["ERR_JOSE_GENERIC", "ERR_JWKS_TIMEOUT", "ERR_JWKS_INVALID"].includes(error.code);
}

function parseUrl(text: string): URL {
  if (/^https?:\/\//.test(text) && URL.canParse(text)) return new URL(text);
  const fix = 'Write it like "https://id.example.com/.well-known/jwks.json".';
  throw new ConfigError("jwt.jwks", `${show(text)} is not a URL. ${fix}`);
}

function secretFrom(env: Fields, binding: string): Uint8Array {
  const secret = env[binding];
  if (typeof secret === "string" && secret !== "") return new TextEncoder().encode(secret);
  throw new ConfigError(binding, `is missing. Set it with \`wrangler secret put ${binding}\`.`);
}
