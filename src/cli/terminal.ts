import { printable } from "../core/errors.js";

/** All output goes through here, so that no text from a file or a server can act on the terminal. */
export function print(text: string, stream: NodeJS.WriteStream = process.stdout): void {
  stream.write(`${text.split("\n").map(printable).join("\n")}\n`);
}

export function plural(count: number, noun: string): string {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export interface Progress {
  update(text: string): void;
  clear(): void;
}

/** One line that rewrites itself. It stays silent unless a person is watching. */
export function progressLine(): Progress {
  const { stderr } = process;
  const show = (text: string) => stderr.isTTY && stderr.write(`\r\x1b[K${text}`);
  return { update: (text) => show(printable(text)), clear: () => show("") };
}
