// Draws the traffic, the rules and the most refused keys.

import { html } from "hono/html";
import type { PolicyShape } from "../../policy/schema.js";
import { element, render } from "../../ui/dom.browser.js";
import { chart, formatCount, type Markup, tiles } from "../../ui/widgets.js";
import { type Counts, MINUTE_MS, noCounts, type Stats, sumCounts } from "../stats.js";

const COLUMNS = 60;

export function drawOverview(policy: PolicyShape, stats: Stats): void {
  const spanMinutes = Number(element<HTMLSelectElement>("span").value);
  const shownRule = element<HTMLSelectElement>("shown-rule").value;
  const columnMs = (spanMinutes * MINUTE_MS) / COLUMNS;
  const start = stats.now - (stats.now % columnMs) - (COLUMNS - 1) * columnMs;
  const minutesOf = (name: string) =>
    stats.rules
      .filter((rule) => name === "" || rule.name === name)
      .flatMap((rule) => rule.minutes.filter(({ minute }) => minute >= start));

  const columns = Array.from({ length: COLUMNS }, (_, index) => ({
    label: new Date(start + index * columnMs).toLocaleTimeString([], { timeStyle: "short" }),
    counts: noCounts(),
  }));
  const minutes = minutesOf(shownRule);
  for (const counts of minutes) {
    const column = columns[Math.floor((counts.minute - start) / columnMs)];
    if (column) column.counts = sumCounts(column.counts, counts);
  }

  const per = columnMs === MINUTE_MS ? "minute" : `${columnMs / MINUTE_MS} minutes`;
  const isSummed = shownRule === "" && policy.rules.length > 1;
  render(
    element("traffic"),
    html`${tiles(total(minutes))}
      <section class="card stack">
        <div class="row spread">
          <h2>Requests per ${per}</h2>
          ${isSummed && html`<span class="muted">A request counts once for each rule it reaches</span>`}
        </div>
        ${
          minutes.length > 0
            ? chart(`Requests per ${per}, by outcome`, columns)
            : empty("No requests in this span", "Traffic shows here within a few seconds.")
        }
      </section>`,
  );
  render(
    element("rules"),
    rulesTable(policy, (name) => total(minutesOf(name))),
  );
  render(element("refused-keys"), refusedKeysTable(stats));
}

function total(minutes: readonly Counts[]): Counts {
  return minutes.reduce((sum, counts) => sumCounts(sum, counts), noCounts());
}

function empty(title: string, advice: string): Markup {
  return html`<p class="empty"><strong>${title}</strong>${advice}</p>`;
}

function rulesTable(policy: PolicyShape, countsOf: (rule: string) => Counts): Markup {
  if (policy.rules.length === 0) return empty("The policy has no rules", "Every request passes.");
  const rows = policy.rules.map(({ name, shadow = policy.shadow }, index) => {
    const counts = countsOf(name);
    return html`<tr>
      <td><button class="link" id="rule-${index}" data-chart="${name}">${name}</button>
        ${shadow && html`<span class="badge shadowRefused">shadow</span>`}</td>
      <td class="number">${formatCount(counts.allowed)}</td>
      <td class="number">${formatCount(counts.refused)}</td>
      <td class="number wide-only">${formatCount(counts.shadowRefused)}</td>
      <td class="number wide-only">${formatCount(counts.degraded)}</td>
    </tr>`;
  });
  return html`<table>
    <thead><tr><th>Rule</th><th class="number">Allowed</th><th class="number">Refused</th>
      <th class="number wide-only">Shadow-refused</th><th class="number wide-only">Degraded</th></tr></thead>
    <tbody>${rows}</tbody>
  </table>`;
}

function refusedKeysTable({ refusedKeys }: Stats): Markup {
  if (refusedKeys.length === 0) {
    return empty("Nobody has been refused", "Keys that reach a limit are listed here.");
  }
  const rows = refusedKeys.map(
    ({ rule, id, address, refused }) => html`<tr>
      <td><button class="link mono" id="key-${id}" data-rule="${rule}" data-id="${id}">${address ?? `${id.slice(0, 12)}…`}</button></td>
      <td>${rule}</td>
      <td class="number">${formatCount(refused)}</td>
    </tr>`,
  );
  return html`<table>
    <thead><tr><th>Address or id</th><th>Rule</th><th class="number">Refusals</th></tr></thead>
    <tbody>${rows}</tbody>
  </table>`;
}
