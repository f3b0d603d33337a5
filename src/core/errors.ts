/**
 * A mistake in configuration or in a call's arguments. The message names the field, the value and
 * the fix.
 */
export class ConfigError extends Error {
  override readonly name = "ConfigError";
  /** Where the mistake is, such as `rules[1].limits[0]`. */
  readonly field: string;

  constructor(field: string, problem: string) {
    super(`${field}: ${problem}`);
    this.field = field;
  }
}

const MAX_SHOWN = 80;

/** Escapes the characters that could move a terminal's cursor or reorder its text. */
export function printable(text: string): string {
  return text.replace(
    /[\p{Cc}\p{Bidi_Control}\p{Zl}\p{Zp}]/gu,
    (character) => `\\u{${character.codePointAt(0)?.toString(16)}}`,
  );
}

/** A user's value, short and safe to put in a message. */
export function show(value: unknown): string {
  if (typeof value === "function") return "a function";
  if (Array.isArray(value)) return "a list";
  if (value instanceof Date) return "a date";
  if (typeof value === "object" && value !== null) return "a table";
  if (typeof value !== "string") return String(value);
  const shortened = value.length > MAX_SHOWN ? `${value.slice(0, MAX_SHOWN)}…` : value;
  return printable(JSON.stringify(shortened));
}

/** Offers the choice that `word` is probably a slip for, or else all of them. */
export function suggest(word: string, choices: readonly string[]): string {
  const typed = word.slice(0, MAX_SHOWN).toLowerCase();
  const [closest] = choices
    .map((choice) => ({ choice, slips: slipsBetween(typed, choice.toLowerCase()) }))
    .filter(({ choice, slips }) => slips <= Math.min(2, choice.length / 3))
    .sort((a, b) => a.slips - b.slips);
  if (closest) return `Did you mean ${show(closest.choice)}?`;
  return choices.length > 0 ? `Use one of ${choices.map(show).join(", ")}.` : "None is defined.";
}

/** Edit distance, in which two swapped neighbours count once. */
function slipsBetween(a: string, b: string): number {
  const table: number[] = [];
  const at = (i: number, j: number) =>
    i === 0 || j === 0 ? i + j : (table[i * (b.length + 1) + j] ?? 0);
  for (let i = 1; i <= a.length; i++) {
    for (let j = 1; j <= b.length; j++) {
      const swapped = i > 1 && j > 1 && a[i - 1] === b[j - 2] && a[i - 2] === b[j - 1];
      table[i * (b.length + 1) + j] = Math.min(
        at(i - 1, j) + 1,
        at(i, j - 1) + 1,
        at(i - 1, j - 1) + (a[i - 1] === b[j - 1] ? 0 : 1),
        swapped ? at(i - 2, j - 2) + 1 : Infinity,
      );
    }
  }
  return at(a.length, b.length);
}
