import { parse, TomlError } from "smol-toml";
import { ConfigError, printable } from "../core/errors.js";
import { isTable } from "../core/fields.js";

const MAX_POLICY_LENGTH = 1024 * 1024;

export function readToml(text: string): unknown {
  if (text.length > MAX_POLICY_LENGTH) {
    throw new ConfigError("policy", "is longer than 1 MiB. Check that this is the right file.");
  }
  try {
    return parse(text);
  } catch (error) {
    if (!(error instanceof TomlError)) throw error;
    const line = text.split("\n")[error.line - 1] ?? "";
    const [cause] = error.message.replace("Invalid TOML document: ", "").split("\n");
    const excerpt = printable(line.trim().slice(0, 80));
    const problem = `is not valid TOML (${cause}): ${excerpt}\n${adviceFor(line, text)}`;
    throw new ConfigError(`line ${error.line}, column ${error.column}`, problem);
  }
}

function adviceFor(line: string, text: string): string {
  if (text.includes("\0")) return "The file is not UTF-8. Save it as UTF-8.";
  if (/\r(?!\n)/.test(text)) return "Its lines end in a bare CR. Save it with LF or CRLF.";
  if (/[“”‘’]/.test(line)) return 'Replace the curly quotes with straight ones (").';
  if (/[^\S \t\r]/.test(line)) return "Replace the non-breaking space with an ordinary one.";
  return 'Write each field once, as name = "value", with text in quotes.';
}

/**
 * The line on which a field such as `rules[1].limits[0]` is set, or else its closest parent. The
 * parser keeps no positions, so this looks for the shortest start of the file that has the field.
 */
export function lineOfField(text: string, field: string): number | undefined {
  const lines = text.split("\n");
  const keys = Array.from(field.matchAll(/[\w-]+|"((?:[^"\\]|\\.)*)"/g), (key) => key[1] ?? key[0]);

  // A cut through a value of several lines does not parse, so it moves on to the value's end.
  const depthWithin = (lineCount: number): number => {
    for (let end = lineCount; end <= lines.length; end++) {
      if (end < lines.length && /^[^#]*[,[]\s*(?:#.*)?$|^\s*(?:#.*)?$/s.test(lines[end - 1] ?? ""))
        continue;
      try {
        return depthOf(parse(`${lines.slice(0, end).join("\n")}\n`), keys);
      } catch {}
    }
    return 0;
  };

  const depth = depthWithin(lines.length);
  if (depth === 0) return undefined;
  let [first, last] = [1, lines.length];
  while (first < last) {
    const middle = (first + last) >> 1;
    if (depthWithin(middle) === depth) last = middle;
    else first = middle + 1;
  }
  return first;
}

function depthOf(value: unknown, [key, ...rest]: readonly string[]): number {
  if (key === undefined || !(isTable(value) || Array.isArray(value))) return 0;
  return Object.hasOwn(value, key) ? 1 + depthOf(Reflect.get(value, key), rest) : 0;
}
