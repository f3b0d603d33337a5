// Reads one line of a Common or Combined log, or of Cloudflare Logpush.

import { MAX_LOG_LINE_BYTES } from "../../core/bounds.js";
import { type Fields, isTable } from "../../core/fields.js";
import { isAddress } from "../../policy/address.js";
import type { Need } from "../../policy/facts.js";

/** A fact that the format lacks is left out. One that it has, but not for this request, is empty. */
export type LoggedFacts = Partial<Record<Need, string>>;

export interface Entry {
  readonly time: number;
  readonly facts: LoggedFacts;
}

const NOT_A_REQUEST = "not a request for a path";
const QUOTED = '"((?:[^"\\\\]|\\\\.)*)"';
const COMMON = new RegExp(
  `^([^[]+)\\[([^\\]]+)\\]\\s+${QUOTED}\\s+(\\d{3}|-)(?:\\s+\\S+\\s+${QUOTED}\\s+${QUOTED})?`,
);
const MONTHS = ["jan", "feb", "mar", "apr", "may", "jun", "jul", "aug", "sep", "oct", "nov", "dec"];

/** Returns the reason, if the line is of no use. */
export function parseLogLine(line: string): Entry | string {
  if (line.length * 3 > MAX_LOG_LINE_BYTES && Buffer.byteLength(line) > MAX_LOG_LINE_BYTES) {
    return "longer than 64 KiB";
  }
  const text = line.trim();
  return text.startsWith("{") ? parseLogpush(text) : parseCommon(text);
}

function parseCommon(line: string): Entry | string {
  const [, head, date, request = "", status = "", referer, agent] = COMMON.exec(line) ?? [];
  if (head === undefined || date === undefined) return "not a log line";
  const time = parseCommonTime(date);
  if (time === undefined) return "no valid time";
  const [, method, target] = /^([A-Za-z-]+) (\S+)(?: HTTP\/[\d.]+)?$/.exec(request) ?? [];
  const facts =
    method && target && requestFacts(method, target.replace(/\\x([\da-f]{2})/gi, "%$1"));
  if (!facts) return NOT_A_REQUEST;

  // Apache's vhost_combined puts the host before the client.
  const [first = "", second] = head.split(/\s+/, 2);
  if (isAddress(first)) facts.ip = first;
  else if (isAddress(second)) Object.assign(facts, { host: first, ip: second });
  else return "the client is not an IP address";
  facts.status = status === "-" ? "" : status;
  if (referer !== undefined) facts["header:referer"] = headerValue(referer);
  if (agent !== undefined) facts["header:user-agent"] = headerValue(agent);
  return { time, facts };
}

function headerValue(logged: string): string {
  return logged === "-" ? "" : logged.replace(/\\(["\\])/g, "$1");
}

let lastTime: { text: string; time: number | undefined } | undefined;

/** Neighbouring lines mostly share their second, so the last one is remembered. */
function parseCommonTime(text: string): number | undefined {
  if (lastTime?.text === text) return lastTime.time;
  const [, day = "", month = "", year, clock, zone] =
    /^(\d\d?)\/(\w{3})\/(\d{4}):(\S+) ([+-]\d\d:?\d\d)$/.exec(text) ?? [];
  const monthNumber = String(MONTHS.indexOf(month.toLowerCase()) + 1);
  const date = `${year}-${monthNumber.padStart(2, "0")}-${day.padStart(2, "0")}`;
  lastTime = { text, time: parseRfc3339(`${date}T${clock}${zone}`) };
  return lastTime.time;
}

/** A time without a zone is refused rather than guessed at. */
function parseRfc3339(text: string): number | undefined {
  const date = /^(\d{4}-\d\d-\d\d)[T ][\d:.]+(?:Z|[+-]\d\d:?\d\d)$/i.exec(text)?.[1];
  const time = date === undefined ? Number.NaN : Date.parse(text);
  // Date.parse takes 30 February for a day in March.
  return time >= 0 && new Date(String(date)).toISOString().startsWith(String(date))
    ? time
    : undefined;
}

const LOGPUSH_FIELDS = Object.entries({
  ClientIP: "ip",
  ClientRequestHost: "host",
  ClientCountry: "country",
  ClientASN: "asn",
  EdgeResponseStatus: "status",
  ClientRequestReferer: "header:referer",
  ClientRequestUserAgent: "header:user-agent",
} satisfies Record<string, Need>);

function parseLogpush(line: string): Entry | string {
  let record: Fields;
  try {
    record = JSON.parse(line);
  } catch {
    return "not valid JSON";
  }
  const time = parseLogpushTime(record.EdgeStartTimestamp ?? record.EdgeEndTimestamp);
  if (time === undefined) return "no valid EdgeStartTimestamp";
  const { ClientRequestMethod: method, ClientRequestURI: uri, RequestHeaders: headers } = record;
  const target = uri ?? record.ClientRequestPath;
  if (typeof target !== "string") return "no ClientRequestURI";
  const facts = requestFacts(String(method), target);
  if (!facts) return NOT_A_REQUEST;
  if (typeof method !== "string") delete facts.method;
  if (uri === undefined) delete facts.query;

  const add = (need: Need, value: unknown) => {
    if (typeof value === "string" || typeof value === "number") facts[need] = String(value);
  };
  for (const [field, need] of LOGPUSH_FIELDS) add(need, record[field]);
  for (const [name, value] of Object.entries(isTable(headers) ? headers : {})) {
    add(`header:${name.toLowerCase()}`, value);
  }
  return { time, facts };
}

/** Logpush writes RFC 3339, seconds or nanoseconds. A number's size tells which. */
function parseLogpushTime(value: unknown): number | undefined {
  if (typeof value === "string" && !/^\d+(?:\.\d+)?$/.test(value)) return parseRfc3339(value);
  const number = typeof value === "string" || typeof value === "number" ? Number(value) : 0;
  // Through whole microseconds, since a double holds today's nanoseconds only to the nearest 256.
  const microseconds = [1e6, 1e3, 1, 1e-3]
    .map((scale) => Math.round(number * scale))
    .find((candidate) => candidate >= 1e14 && candidate < 1e16);
  return microseconds === undefined ? undefined : Math.floor(microseconds / 1000);
}

/** The path and query as a Worker would see them. */
function requestFacts(method: string, target: string): LoggedFacts | undefined {
  if (!target.startsWith("/")) return undefined;
  const [, path, query = ""] = /^((?:\/+[\w~-][\w.~-]*)*\/*)(\?[^#]*)?$/.exec(target) ?? [];
  if (path !== undefined) return { method, path, query };
  const { pathname, search } = new URL(`http://log${target}`);
  return { method, path: pathname, query: search };
}
