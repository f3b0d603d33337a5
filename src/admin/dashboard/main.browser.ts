import { html } from "hono/html";
import type { PolicyShape } from "../../policy/schema.js";
import { element, render } from "../../ui/dom.browser.js";
import type { Stats } from "../stats.js";
import { type Api, ApiError, createApi, messageOf } from "./api.browser.js";
import { startLookup } from "./lookup.browser.js";
import { drawOverview } from "./overview.browser.js";

const REFRESH_MS = 3000;

async function signIn(token: string): Promise<void> {
  const api = createApi(token);
  try {
    const policy = await api.policy();
    if (element("dashboard").hidden) openDashboard(api, policy);
  } catch (error) {
    element("sign-in-error").textContent = messageOf(error);
  }
}

function openDashboard(api: Api, policy: PolicyShape): void {
  element<HTMLInputElement>("token").value = "";
  element("sign-in").hidden = true;
  element("session").hidden = false;
  element("dashboard").hidden = false;
  element("heading").focus();

  const shownRule = element<HTMLSelectElement>("shown-rule");
  const options = policy.rules.map(({ name }) => html`<option value="${name}">${name}</option>`);
  render(shownRule, html`<option value="">All rules</option>${options}`);
  const lookup = startLookup(api, policy);
  let stats: Stats = { now: Date.now(), rules: [], refusedKeys: [] };
  const draw = () => drawOverview(policy, stats);

  async function refresh(): Promise<void> {
    let failure: unknown;
    try {
      if (!document.hidden) [stats] = await Promise.all([api.stats(), lookup.refresh()]);
    } catch (error) {
      failure = error;
    }
    // The token has been changed, and asking on would lock this address out.
    if (failure instanceof ApiError && failure.status === 401) return location.reload();
    element("stats-error").textContent = failure ? `${messageOf(failure)} Trying again.` : "";
    element("freshness").textContent = failure ? "Out of date" : "Live";
    element("freshness").className = `badge ${failure ? "refused" : "allowed"}`;
    draw();
    setTimeout(refresh, REFRESH_MS);
  }

  shownRule.addEventListener("change", draw);
  element("span").addEventListener("change", draw);
  element("dashboard").addEventListener("click", ({ target }) => {
    const { chart, rule, id } = target instanceof HTMLElement ? target.dataset : {};
    if (rule !== undefined && id !== undefined) void lookup.open(rule, id);
    if (chart === undefined) return;
    shownRule.value = chart;
    draw();
  });
  void refresh();
}

element("sign-in-form").addEventListener("submit", (event) => {
  event.preventDefault();
  void signIn(element<HTMLInputElement>("token").value.trim());
});
element("sign-out").addEventListener("click", () => location.reload());

// A link carries the token in its fragment, which browsers never send to a server.
const linkedToken = new URLSearchParams(location.hash.slice(1)).get("token");
history.replaceState(null, "", location.pathname);
if (linkedToken) void signIn(linkedToken);
else element("token").focus();
