import type { Markup } from "./widgets.js";

export function element<T extends HTMLElement = HTMLElement>(id: string): T {
  const found = document.getElementById(id);
  if (!found) throw new Error(`The page has no #${id}.`);
  return found as T;
}

const shown = new WeakMap<Element, string>();

/** Leaves unchanged content alone, and keeps the keyboard's place in content that has changed. */
export function render(target: Element, markup: Markup): void {
  const text = String(markup);
  if (shown.get(target) === text) return;
  shown.set(target, text);
  const focusedId = target.contains(document.activeElement) && document.activeElement?.id;
  target.innerHTML = text;
  if (focusedId) document.getElementById(focusedId)?.focus();
}
