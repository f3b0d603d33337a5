export { type RateLimitHandle, type RateLimitOptions, rateLimit } from "./http/middleware.js";
