// What steps and events are called.

/** @import { TraceEvent } from "../api/types.js" */
/** @import { Step } from "./model.js" */

// As integrations/cli/sandboxes/steps.h has them. Only these very commands get a name in their
// place, or any command could hide behind one.
export const SHELL_COMMAND = 'PS1=$PADDOCK_PS1 exec "$SHELL"';
const SSH_COMMAND = 'exec "$0" -s paddock-ssh';

/** @param {unknown} word */
const quoted = (word) =>
  /^[\w@%+=:,./-]+$/.test(String(word)) ? word : `'${String(word).replaceAll("'", "'\\''")}'`;

/**
 * A verb, which a plain command lacks, and what it applies to.
 * @param {TraceEvent} call
 * @returns {[string, unknown]}
 */
export function describeCall({ tool = "", stream, arguments: args = {}, result = {} }) {
  const command = Array.isArray(args.argv) ? args.argv.map(quoted).join(" ") : args.command;
  if (command === SHELL_COMMAND) return ["A shell", ""];
  if (command === SSH_COMMAND) return ["An SSH connection", ""];
  /** @type {Record<string, [string, unknown]>} */
  const known = {
    exec: [stream && args.tty ? "Terminal" : "", command],
    code_run: ["Ran code", args.code],
    file_write: [args.append ? "Appended to" : "Wrote", args.path],
    file_edit: ["Edited", args.path],
    file_read: ["Read", args.path],
    file_list: ["Listed", args.path ?? "."],
    file_search: ["Searched for", args.pattern],
    file_link: [
      `${args.revoke ? "Ended the links" : "Made a link"} to ${args.direction}`,
      args.path ?? args.process,
    ],
    upload: ["Uploaded", `${args.path ?? ""}${args.name ?? ""}`],
    download: ["Downloaded", args.path ?? args.process],
    process_read: ["Read the output of", args.process],
    process_write: [`Typed into ${args.process}`, args.input],
    process_kill: ["Signalled", args.process],
    service_call: [`Called ${args.service}`, args.tool],
    preview_link: [
      `${args.revoke ? "Ended the links" : "Made a preview link"} to port ${args.port}`,
      "",
    ],
    sandbox_rollback: [
      `Rolled back to ${args.snapshot ? `snapshot ${args.snapshot}` : `step ${args.step}`}`,
      "",
    ],
    sandbox_fork: ["Forked", Array.isArray(result.sandboxes) ? result.sandboxes.join(", ") : ""],
    sandbox_diff: ["Looked at its changes", ""],
    sandbox_info: ["Looked at its state", ""],
    desktop: ["Used the desktop:", args.action],
    sandbox_update: ["Changed its settings", ""],
    snapshot_create: ["Took the snapshot", result.snapshot ?? args.name],
  };
  return known[tool] ?? [tool, args.action];
}

/**
 * @param {Step} step
 * @returns {[string, unknown]}
 */
export function describeStep({ call, changes }) {
  if (!call) return [changes ? "Changes by background processes" : "Under way", ""];
  if (call.kind !== "created") return describeCall(call);
  return call.source
    ? ["Forked from", call.source]
    : ["Created from", call.template ?? call.snapshot ?? call.image];
}

/**
 * A step's note, or a read, in one line.
 * @param {TraceEvent} event
 */
export function describeEvent(event) {
  const text =
    {
      state: `Now ${event.state}`,
      archive: `Archive: ${event.action?.replace("_", " ")}`,
      workspace: `Project: ${event.action}`,
      dropped: `Some events are missing here (${event.reason?.replace("_", " ")})`,
    }[event.kind] ?? describeCall(event).filter(Boolean).join(" ");
  return event.error ? `${text}. ${event.error.message}` : text;
}
