// All sandboxes, newest first. Only the rows that are on the screen are measured.
import { messageOf } from "../api/error.js";
import { listSandboxes, peek } from "../api/tools.js";
import { control, nextAction } from "../sandbox/actions.js";
import { forgetUsageBut, gauges, recordUsage } from "../sandbox/usage.js";
import { arrange, fill, h, refill, rowsOf, set } from "../ui/dom.js";
import { ago, count, line } from "../ui/format.js";
import { badge, button, command, empty, problem, stateBadge, table } from "../ui/parts.js";
import { poll } from "../ui/poll.js";
import { createSandbox } from "./create.js";

/** @import { Info, Listed } from "../api/types.js" */

const PAGE_ROWS = 50;
const POLL_MS = 2000;

const labelsOf = (/** @type {Listed} */ { labels }) =>
  Object.entries(labels).map((pair) => line(pair.join("=")));

/**
 * @param {Listed} sandbox
 * @param {Map<string, Info>} measured
 * @param {() => void} refresh
 */
function makeRow(sandbox, measured, refresh) {
  const [name, state, cpu, memory, created] = ["", "", "wide", "wide", "wide muted"].map((kind) =>
    h("td", kind),
  );
  const toggle = button(
    "",
    () => control(sandbox.sandbox, nextAction(sandbox.state).action).then(refresh),
    { class: "quiet" },
  );
  const element = h(
    "tr",
    { "data-sandbox": sandbox.sandbox },
    name,
    state,
    cpu,
    memory,
    created,
    h("td", "end", toggle),
  );

  /** @param {Listed} latest */
  function update(latest) {
    sandbox = latest;
    refill(name, [sandbox.name, sandbox.labels], () => [
      h("a", { class: "name", href: `#/sandboxes/${sandbox.sandbox}` }, sandbox.name),
      sandbox.isolation === "vm" && badge("VM"),
      ...labelsOf(sandbox).map((label) => badge(label)),
      sandbox.workspace && h("small", "muted", line(sandbox.workspace)),
    ]);
    refill(state, sandbox.state, () => [stateBadge(sandbox.state)]);
    refill(created, ago(sandbox.created), () => [ago(sandbox.created)]);
    const { label } = nextAction(sandbox.state);
    set(toggle, {
      "aria-label": `${label} ${sandbox.name}`,
      hidden: sandbox.state === "creating",
    }).textContent = label;

    const info = sandbox.state === "started" && measured.get(sandbox.sandbox);
    for (const [index, cell] of [cpu, memory].entries()) {
      const gauge = info && gauges(info)[index];
      fill(cell, gauge && h("div", "spark", gauge.plot, gauge.value));
    }
  }
  return { element, update };
}

const welcome = () =>
  empty(
    "No sandboxes yet",
    "Give Paddock to your agent, from your project's folder. Its sandboxes appear here as it works.",
    command("paddock install claude"),
    h("p", {}, "Or try one yourself, with New sandbox."),
  );

/** @param {AbortSignal} signal */
export function listView(signal) {
  document.title = "Sandboxes · Paddock";
  /** @type {Listed[]} */
  let all = [];
  /** @type {Map<string, Info>} */
  const measured = new Map();
  let limit = PAGE_ROWS;

  const summary = h("span", "muted");
  const filter = h("input", {
    type: "search",
    placeholder: "Filter by name, state or label",
    "aria-label": "Filter",
  });
  const body = h("tbody");
  const showRows = rowsOf(
    body,
    (/** @type {Listed} */ each) => each.sandbox,
    (each) => makeRow(each, measured, () => refresh()),
  );
  const grid = table(["Name", "State", "CPU", "Memory", "Created", "Action"], body, "sandboxes");
  const more = button("Show more", () => show(limit + PAGE_ROWS), { class: "more quiet" });
  const [none, noMatch] = [
    welcome(),
    empty("No match", "No sandbox has that in its name, id, state or labels."),
  ];
  const [card, failure] = [h("div", "card"), h("div", "failure")];
  const showProblems = (/** @type {string[]} */ texts) =>
    refill(failure, texts, () => texts.map(problem));

  function show(rows = limit) {
    limit = rows;
    const words = filter.value.toLowerCase().split(" ");
    const matching = all.filter((each) => {
      const text = [each.name, each.sandbox, each.state, ...labelsOf(each)].join(" ").toLowerCase();
      return words.every((word) => text.includes(word));
    });
    const started = all.filter((each) => each.state === "started").length;
    summary.textContent =
      all.length > 0 ? `${started} started, of ${count(all.length, "sandbox", "sandboxes")}` : "";
    showRows(matching.slice(0, limit));
    more.hidden = matching.length <= limit;
    arrange(card, all.length === 0 ? [none] : matching.length === 0 ? [noMatch] : [grid, more]);
  }

  async function list() {
    const { sandboxes, warnings } = await listSandboxes(signal);
    all = sandboxes.reverse();
    const ids = new Set(all.map((each) => each.sandbox));
    forgetUsageBut(ids);
    for (const id of measured.keys()) if (!ids.has(id)) measured.delete(id);
    showProblems(warnings);
    const isFirst = !card.hasChildNodes();
    show();
    if (isFirst) measureNow();
  }

  async function measure() {
    for (const row of [...body.rows]) {
      const { top, bottom } = row.getBoundingClientRect();
      if (bottom <= 0 || top > innerHeight || !row.querySelector("[data-state=started]")) continue;
      // One may be gone by now, or be under another policy. Its own page says so.
      const info = await peek("sandbox_info", { sandbox: row.dataset.sandbox }, signal).catch(
        () => null,
      );
      if (info) measured.set(info.sandbox, recordUsage(info));
    }
    if (card.hasChildNodes()) show();
  }

  const refresh = poll(signal, POLL_MS, list, (error) => showProblems([messageOf(error)]));
  const measureNow = poll(signal, POLL_MS, measure, () => {});
  filter.addEventListener("input", () => show(PAGE_ROWS));
  const create = button("New sandbox", createSandbox, { class: "solid" });
  const head = h(
    "div",
    "head",
    h("h1", {}, "Sandboxes"),
    summary,
    h("div", "actions", filter, create),
  );
  return { element: h("div", {}, head, failure, card) };
}
