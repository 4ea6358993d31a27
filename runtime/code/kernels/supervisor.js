// The JavaScript and TypeScript kernel's first process. kernel.h has what it says to the daemon.
//
// Cells run in a child, so that this one can gather their output and answer whatever they do.
"use strict";

const { spawn } = require("child_process");
const fs = require("fs");
const net = require("net");
const { constants } = require("os");

const KEPT_BYTES = 100_000;
const LAST_WORDS_BYTES = 1000;
// A runner that has not heeded SIGINT by then is computing, and must be broken in on.
const BREAK_IN_MS = 200;
// One that has not even taken up a stopped cell by then is held by an earlier cell's callback.
const FREE_MS = 1000;
const TIMER_MAX_MS = 2 ** 31 - 1;
const START_RUNNER = `new Function("require", process.env.PADDOCK_RUNNER)(require)`;

/** The two ends of what a stream has had since it was last taken. */
class Output {
  constructor() {
    this.clear();
  }

  clear() {
    this.head = [];
    this.tail = [];
    this.tailBytes = 0;
    this.total = 0;
  }

  /** @param {Buffer} piece */
  add(piece) {
    if (this.total < KEPT_BYTES) {
      this.head.push(piece);
    } else {
      this.tail.push(piece);
      this.tailBytes += piece.length;
      while (this.tailBytes - this.tail[0].length >= KEPT_BYTES) {
        this.tailBytes -= this.tail.shift().length;
      }
    }
    this.total += piece.length;
  }

  /** @param {number} room @returns {string} */
  take(room) {
    const kept = Buffer.concat(this.head.concat(this.tail));
    const total = this.total;
    this.clear();
    if (total <= room) return kept.toString();
    const half = Math.floor(room / 2);
    const gap = `\n[... ${total - 2 * half} bytes left out ...]\n`;
    return kept.subarray(0, half) + gap + kept.subarray(kept.length - half);
  }
}

const runner = spawn(process.execPath, ["--no-force-async-hooks-checks", "-e", START_RUNNER], {
  stdio: ["ignore", "pipe", "pipe", "pipe", "pipe"],
  detached: true,
});
const [, , , channel, breaker] = runner.stdio;
const out = new Output();
const errors = new Output();
const waiting = new Set();
const queued = new Set();
let count = 0;
let cell = null;
let outcome = null; // of the latest cell, until somebody has it
let isFresh = true;

/** @param {object} message */
function send(message) {
  process.stdout.write(JSON.stringify(message) + "\n");
}

/** @param {() => void} action runs once the output that was written by now has been read */
function afterOutput(action) {
  setImmediate(() => setImmediate(action));
}

/** The pids of the runner's children, where the kernel lists them. */
function children() {
  try {
    const { pid } = runner;
    return fs.readFileSync(`/proc/${pid}/task/${pid}/children`, "ascii").match(/\d+/g) ?? [];
  } catch {
    return [];
  }
}

function signal() {
  if (!cell.hasStarted || !cell.stoppedAs || cell.breaking) return;
  if (runner.exitCode !== null || runner.signalCode !== null) return;
  let signalled = children();
  process.kill(-runner.pid, "SIGINT");
  cell.breaking = setInterval(() => {
    breaker.write("\n");
    // No break-in ends the wait of an execSync() whose child began after the signal.
    const present = children();
    if (present.some((pid) => !signalled.includes(pid))) process.kill(-runner.pid, "SIGINT");
    signalled = present;
    runner.kill("SIGINT"); // what the last break-in ended may have been the signal's own handler
  }, BREAK_IN_MS);
}

/** @param {string} status */
function stop(status) {
  if (!cell || cell.hasEnded) return;
  cell.stoppedAs = status;
  if (!cell.isTaken && count > 1) cell.freeing ??= setInterval(() => breaker.write("\n"), FREE_MS);
  signal();
}

/** @param {object} request */
function drop(request) {
  clearTimeout(request.timer);
  waiting.delete(request);
  queued.delete(request);
}

/** @param {object[]} requests @param {object} state */
function answer(requests, state) {
  const room = requests[0].max_bytes;
  const outRoom = Math.max(room / 2, room - errors.total);
  const errorsRoom = Math.max(room / 2, room - out.total);
  const result = { ...state, cell: count, fresh: isFresh };
  if (out.total > outRoom || errors.total > errorsRoom) result.truncated = true;
  Object.assign(result, { stdout: out.take(outRoom), stderr: errors.take(errorsRoom) });
  isFresh = false;
  for (const request of requests) {
    drop(request);
    send({ id: request.id, result });
  }
}

/** @param {object} request */
function expire(request) {
  if (queued.has(request)) {
    drop(request);
    send({ id: request.id, result: { status: "busy", cell: count } });
    return;
  }
  const state = { status: "running", hold: cell.hold, stopping: Boolean(cell.stoppedAs) };
  answer([request], { ...state, duration_ms: Date.now() - cell.began });
}

/** @param {object} request */
function begin(request) {
  if (outcome?.status === "error") errors.add(Buffer.from(outcome.error.traceback + "\n"));
  outcome = null;
  const hold = "paddock-cell-" + Math.random().toString(16).slice(2);
  cell = { began: Date.now(), hold, holders: [] };
  const { holders } = cell;
  cell.listener = net.createServer((holder) => holders.push(holder.on("error", () => {})));
  cell.listener.listen("\0" + hold);
  if (request.timeout_ms) {
    cell.timer = setTimeout(stop, Math.min(request.timeout_ms, TIMER_MAX_MS), "timed_out");
  }
  queued.delete(request);
  waiting.add(request);
  const { code, language, max_bytes } = request;
  const line = JSON.stringify({ code, language, max_bytes, cell: ++count });
  channel.write(line.replaceAll("\u2028", "\\u2028").replaceAll("\u2029", "\\u2029") + "\n");
}

function advance() {
  if (!cell && waiting.size > 0) {
    answer([...waiting], outcome ?? { status: "idle" });
    outcome = null;
  }
  if (!cell && queued.size > 0) begin([...queued][0]);
}

/** @param {{id?: string, params: object}} message */
function onRequest({ id, params }) {
  if (id === undefined) {
    const request = [...waiting, ...queued].find((each) => each.id === params.requestId);
    if (waiting.has(request)) stop("interrupted");
    if (request) drop(request);
    return;
  }
  if (params.look) {
    send({ id, result: { status: cell ? "running" : outcome ? "unread" : "idle" } });
    return;
  }
  send({ accepted: id });
  if (params.interrupt) stop("interrupted");
  const request = { ...params, id };
  request.timer = setTimeout(expire, params.wait_ms, request);
  ("code" in params ? queued : waiting).add(request);
  advance();
}

/** @param {{status: string}} report */
function onReport(report) {
  if (report.status === "taken") {
    cell.isTaken = true;
    clearInterval(cell.freeing);
    return;
  }
  if (report.status === "running") {
    cell.hasStarted = true;
    signal();
    return;
  }
  cell.hasEnded = true;
  clearTimeout(cell.timer);
  clearInterval(cell.breaking);
  if (report.status === "interrupted") report.status = cell.stoppedAs ?? report.status;
  afterOutput(() => {
    outcome = { ...report, duration_ms: Date.now() - cell.began };
    cell.listener.close();
    cell.holders.forEach((holder) => holder.destroy());
    cell = null;
    advance();
  });
}

/** @param {number | null} code @param {string | null} signalName */
function end(code, signalName) {
  if (waiting.size > 0) answer([...waiting], { status: "died" });
  process.stderr.write(errors.take(LAST_WORDS_BYTES));
  process.stdout.write("", () => process.exit(code ?? 128 + constants.signals[signalName]));
}

/** @param {NodeJS.ReadableStream} input @param {(message: object) => void} handle */
function readMessages(input, handle) {
  // Not with readline, which in some versions also ends a line at U+2028.
  let rest = "";
  input.setEncoding("utf8").on("error", () => {});
  input.on("data", (piece) => {
    const lines = (rest + piece).split("\n");
    rest = lines.pop();
    lines.forEach((line) => handle(JSON.parse(line)));
  });
}

runner.stdout.on("data", (piece) => out.add(piece));
runner.stderr.on("data", (piece) => errors.add(piece));
runner.on("exit", (code, signalName) => afterOutput(() => end(code, signalName)));
breaker.on("error", () => {}); // it fails only once the runner has ended
readMessages(channel, onReport);
readMessages(process.stdin, onRequest);
process.on("SIGINT", () => {});
