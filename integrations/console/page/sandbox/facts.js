// The column beside a sandbox's panes: its usage and its settings.
import { fill, h, refill } from "../ui/dom.js";
import { ago, count, duration, line, lines } from "../ui/format.js";
import { gauges } from "./usage.js";

/** @import { Info } from "../api/types.js" */
/** @import { Context } from "./view.js" */

/** @param {Info} info */
function isolationOf({ isolation, protections }) {
  if (isolation !== "vm") return "Namespaces";
  return protections.accelerator === "emulation" ? "VM, emulated" : "VM";
}

/**
 * @param {Info} info
 * @returns {[string, string | undefined][]}
 */
const factsOf = (info) => [
  ["Id", info.sandbox],
  ["Image", info.image],
  ["Template", info.template],
  ["Isolation", isolationOf(info)],
  ["Memory", info.on_disk ? "Saved on disk" : undefined],
  ["Project", info.workspace],
  ["Created", ago(info.created)],
  [
    "Stops",
    info.auto_stop_minutes > 0
      ? `when idle for ${duration(info.auto_stop_minutes * 60_000)}`
      : "only when told to",
  ],
  ["Policy", info.policy],
  ["Secrets", info.secrets.join(", ")],
  ["Volumes", info.volumes.map(({ name, path }) => `${name} at ${path}`).join(", ")],
  [
    "Labels",
    Object.entries(info.labels)
      .map((pair) => pair.join("="))
      .join(", "),
  ],
];

/**
 * @param {string} summary
 * @param {string[]} items
 */
const fold = (summary, items, className = "") =>
  h(
    "details",
    className,
    h("summary", {}, summary),
    h("ul", {}, ...items.map((item) => h("li", {}, lines(item)))),
  );

/** @param {Info} info */
function reach({ allow, public: isPublic }) {
  if (isPublic) return fold("May reach every public address", allow);
  if (allow.length === 0) return h("p", "muted", "It has no network.");
  return fold(`May reach ${count(allow.length, "host")}`, allow);
}

/** @param {Context} context */
export function factsColumn(context) {
  const [usage, facts, folds] = [h("div", "card gauges"), h("dl"), h("div", "folds")];
  function update() {
    const { info } = context;
    fill(
      usage,
      ...gauges(info).map(({ name, value, limit, plot }) =>
        h(
          "figure",
          {},
          h(
            "figcaption",
            {},
            h("span", {}, name),
            h("b", {}, value),
            h("span", "muted", `of ${limit}`),
          ),
          plot,
        ),
      ),
    );
    refill(facts, factsOf(info), () =>
      factsOf(info).flatMap(([name, value]) =>
        value ? [h("dt", {}, name), h("dd", {}, line(value))] : [],
      ),
    );
    refill(folds, [info.allow, info.public, info.warnings], () => [
      reach(info),
      info.warnings.length > 0 &&
        fold(count(info.warnings.length, "warning"), info.warnings, "warnings"),
    ]);
  }
  return {
    element: h("aside", { "aria-label": "Usage and settings" }, usage, facts, folds),
    update,
  };
}
