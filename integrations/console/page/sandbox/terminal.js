// A shell, on the stream `process`. xterm.js is loaded when the first one is opened.
import { messageOf } from "../api/error.js";
import { token } from "../api/session.js";
import { FRAME, Stream } from "../api/stream.js";
import { SHELL_COMMAND } from "../timeline/words.js";
import { fill, h } from "../ui/dom.js";
import { line } from "../ui/format.js";
import { button, command, empty } from "../ui/parts.js";

/** @import { Terminal } from "@xterm/xterm" */
/** @import { Context } from "./view.js" */

const LEAVE_KEY = "F6";
/** A browser's websocket can't hold a flood back. Past this, output is skipped, so Ctrl-C still shows. */
const BACKLOG_MAX_BYTES = 4 << 20;

/** @type {Promise<unknown> | undefined} */
let styleLoaded;

/** @param {HTMLElement} screen */
async function makeTerminal(screen) {
  const [xterm, { FitAddon }] = await Promise.all([
    import("../vendor/xterm/lib/xterm.mjs"),
    import("../vendor/addon-fit/lib/addon-fit.mjs"),
  ]);
  await (styleLoaded ??= new Promise((resolve) => {
    const link = h("link", { rel: "stylesheet", href: "vendor/xterm/css/xterm.css" });
    link.onload = link.onerror = resolve;
    document.head.append(link);
  }));
  const { backgroundColor, color, fontFamily } = getComputedStyle(screen);
  const terminal = new xterm.Terminal({
    fontFamily,
    fontSize: 13,
    lineHeight: 1.15,
    scrollback: 5000,
    minimumContrastRatio: 4.5,
    theme: { background: backgroundColor, foreground: color },
    linkHandler: { activate() {} }, // a sandbox's links lead nowhere
  });
  const fitter = new FitAddon();
  terminal.loadAddon(fitter);
  return { terminal, fit: () => screen.offsetParent && fitter.fit() };
}

/** @param {Terminal} terminal */
function boundedWriter(terminal) {
  let backlog = 0;
  let isSkipping = false;
  return (/** @type {Uint8Array} */ bytes) => {
    isSkipping ||= backlog > BACKLOG_MAX_BYTES;
    if (isSkipping) return;
    backlog += bytes.length;
    terminal.write(bytes, () => {
      backlog -= bytes.length;
      if (backlog > 0 || !isSkipping) return;
      isSkipping = false;
      terminal.write("\x18\x1b[m\r\n[Output came too fast, and some was skipped.]\r\n");
    });
  };
}

/**
 * Runs a shell until it ends or `signal` aborts, and resolves to a sentence about its end.
 * @param {Terminal} terminal
 * @param {{sandbox: string, name: string}} info
 * @param {AbortSignal} signal
 */
async function runShell(terminal, { sandbox, name }, signal) {
  const env = { TERM: "xterm-256color", PADDOCK_PS1: `${name}:$PWD\\$ ` };
  const exec = { sandbox, command: SHELL_COMMAND, tty: true, env };
  const stream = new Stream(token(), {
    open: "process",
    exec,
    rows: terminal.rows,
    cols: terminal.cols,
  });
  const close = () => stream.close();
  signal.addEventListener("abort", close);

  const write = boundedWriter(terminal);
  /** @type {Promise<string>} */
  const ended = new Promise((resolve) => {
    stream.onClose = () => resolve("The connection was closed, which ends the shell.");
    stream.onFrame = (type, content) => {
      if (type !== FRAME.end) return write(content);
      const end = JSON.parse(new TextDecoder().decode(content));
      resolve(end.error?.message ?? `The shell ended with code ${end.exit_code}.`);
    };
  });

  function sendSize() {
    const size = new DataView(new ArrayBuffer(8));
    size.setUint32(0, terminal.rows);
    size.setUint32(4, terminal.cols);
    stream.send(FRAME.resize, new Uint8Array(size.buffer));
  }
  const listeners = [
    terminal.onData((text) => stream.send(FRAME.input, new TextEncoder().encode(text))),
    terminal.onBinary((text) =>
      stream.send(
        FRAME.input,
        Uint8Array.from(text, (each) => each.charCodeAt(0)),
      ),
    ),
    terminal.onResize(sendSize),
  ];
  const sentence = await stream.answer.then(sendSize).then(() => ended, messageOf);
  for (const listener of listeners) listener.dispose();
  signal.removeEventListener("abort", close);
  close();
  return sentence;
}

/** @param {Context} context */
export function terminalPane(context) {
  const { signal, refresh } = context;
  const screen = h("div", "screen");
  const status = h("span", { role: "status" });
  /** @type {Terminal} */
  let terminal;
  /** @type {AbortController | undefined} */
  let shell;
  const toggle = button("", () => (shell ? shell.abort() : void run()), { class: "quiet" });

  async function run() {
    shell = new AbortController();
    fill(
      status,
      h("kbd", {}, LEAVE_KEY),
      " moves the focus out. Leaving this sandbox's page ends the shell.",
    );
    toggle.textContent = "End the shell";
    terminal.reset();
    terminal.focus();
    const sentence = await runShell(
      terminal,
      context.info,
      AbortSignal.any([signal, shell.signal]),
    );
    shell = undefined;
    fill(status, line(sentence));
    toggle.textContent = "New shell";
    if (screen.contains(document.activeElement)) toggle.focus();
    refresh();
  }

  async function open() {
    if ((await fetch("vendor/xterm/LICENSE", { method: "HEAD" })).status === 404) {
      const text =
        "It was built without npm. Run ./dev build, and restart Paddock. The command line gives the same shell.";
      return void fill(
        element,
        empty("This build has no terminal", text, command(`paddock shell ${context.info.name}`)),
      );
    }
    fill(element, h("div", "console", screen), h("div", "toolbar foot", status, toggle));
    const made = await makeTerminal(screen);
    if (signal.aborted) return;
    terminal = made.terminal;
    terminal.open(screen);
    terminal.attachCustomKeyEventHandler((event) => {
      if (event.key !== LEAVE_KEY) return true;
      event.preventDefault();
      toggle.focus();
      return false;
    });
    const observer = new ResizeObserver(made.fit);
    observer.observe(screen);
    signal.addEventListener("abort", () => {
      observer.disconnect();
      terminal.dispose();
    });
    made.fit();
    void run();
  }

  const element = h(
    "div",
    "card",
    empty(
      "A shell in this sandbox",
      "It starts the sandbox, and keeps it awake. All that you do there is one step of the timeline.",
      button("Open a shell", open, { class: "solid" }),
    ),
  );
  return { element, update() {} };
}
