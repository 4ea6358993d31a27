// Starting, stopping, forking and deleting.
import { hasCode } from "../api/error.js";
import { call } from "../api/tools.js";
import { ask } from "../ui/dialog.js";
import { h, set } from "../ui/dom.js";
import { notify } from "../ui/notices.js";
import { button, empty } from "../ui/parts.js";

/** @import { Info, State } from "../api/types.js" */
/** @import { Context } from "./view.js" */

/**
 * @param {string} sandbox
 * @param {string} action
 */
export const control = (sandbox, action) => call("sandbox_control", { sandbox, action });

/** @param {State} state */
export function nextAction(state) {
  if (state === "started") return { action: "stop", label: "Stop" };
  return state === "paused"
    ? { action: "resume", label: "Resume" }
    : { action: "start", label: "Start" };
}

/**
 * @param {Info} info
 * @param {true} [memory]
 */
async function fork({ sandbox, name }, memory) {
  const { sandboxes } = await call("sandbox_fork", { sandbox, memory });
  location.hash = `#/sandboxes/${sandboxes[0]}`;
  notify(`This is the new fork of ${name}.`);
}

/** @param {Info} info */
async function remove({ sandbox, name }) {
  const force = h("input", { type: "checkbox" });
  const override = h("label", { hidden: true }, force, " Delete it anyway, and lose those changes");
  async function act() {
    try {
      await call("sandbox_delete", { sandbox, force: force.checked });
    } catch (error) {
      if (hasCode(error, "conflict")) override.hidden = false;
      throw error;
    }
    location.hash = "#/";
    notify(`Deleted ${name}.`);
  }
  const body = [
    h("p", {}, "Its files and processes go for good. Its snapshots, volumes and trace stay."),
    override,
  ];
  await ask({ title: `Delete ${name}?`, verb: "Delete", isRisky: true, act, body });
}

/** @param {Context} context */
export function actionBar(context) {
  const act = (/** @type {string} */ action) =>
    control(context.info.sandbox, action).then(context.refresh);
  const toggle = button("", () => act(nextAction(context.info.state).action));
  const pause = button("Pause", () => act("pause").then(() => toggle.focus()));
  const forkLive = button("Fork with memory", () => fork(context.info, true));
  const element = h(
    "div",
    "actions",
    pause,
    toggle,
    button("Fork", () => fork(context.info)),
    forkLive,
    button("Delete", () => remove(context.info), { class: "danger" }),
  );
  function update() {
    const { state, isolation } = context.info;
    set(toggle, { hidden: state === "creating" }).textContent = nextAction(state).label;
    pause.hidden = state !== "started";
    forkLive.hidden = isolation !== "vm" || !["started", "paused"].includes(state);
  }
  return { element, update };
}

/**
 * What a pane shows in place of what only a started sandbox has.
 * @param {Context} context
 * @param {string} what
 */
export function asleep({ info, refresh }, what) {
  const { action, label } = nextAction(info.state);
  if (info.state === "creating")
    return empty("It is being created", `Its ${what} will appear here.`);
  return empty(
    info.state === "error" ? "Its creation failed" : `It is ${info.state}`,
    `Looking doesn't wake a sandbox. ${label} it to see its ${what}.`,
    button(`${label} it`, () => control(info.sandbox, action).then(refresh), { class: "solid" }),
  );
}
