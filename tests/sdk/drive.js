// Drives every tool through an official MCP client, and fails if a listed tool was left out.
// Usage: node drive.js CLIENT COMMAND [ARG...], where COMMAND starts the server on stdio.
import assert from "node:assert/strict";
import process from "node:process";
import { setTimeout as sleep } from "node:timers/promises";

const info = { name: "paddock-sdk-tests", version: "1" };

// Each returns the connected client, and how its version of the SDK calls a tool.
async function connectV1(server) {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
  const client = new Client(info);
  await client.connect(new StdioClientTransport(server));
  return { client, callTool: (params, options) => client.callTool(params, undefined, options) };
}

async function connectV2(server, mode, era) {
  const { Client } = await import("@modelcontextprotocol/client");
  const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
  const client = new Client(info, { versionNegotiation: { mode } });
  await client.connect(new StdioClientTransport(server));
  assert.equal(client.getProtocolEra(), era);
  return { client, callTool: (params, options) => client.callTool(params, options) };
}

const clients = {
  v1: connectV1,
  "v2-legacy": (server) => connectV2(server, "legacy", "legacy"),
  "v2-auto": (server) => connectV2(server, "auto", "modern"),
  "v2-pinned": (server) => connectV2(server, { pin: "2026-07-28" }, "modern"),
};

async function driveFiles(call) {
  const path = "src/greet.py";
  assert.equal((await call("file_write", { path, content: 'print("helo")\n' })).size, 14);
  const edited = await call("file_edit", { path, old_text: "helo", new_text: "hello" });
  assert.equal(edited.replacements, 1);
  assert.equal((await call("file_read", { path })).content, 'print("hello")\n');
  assert.match(JSON.stringify((await call("file_list", { path: "src" })).entries), /greet\.py/);
  assert.equal((await call("file_search", { pattern: "hel+o" })).matches.length, 1);
  assert.equal((await call("exec", { argv: ["python3", path] })).stdout, "hello\n");
}

async function driveProcesses(call) {
  const job = { process: (await call("exec", { command: "cat", background: true })).process };
  await call("process_write", { ...job, input: "ping\n" });
  assert.equal((await call("process_read", { ...job, wait_for: "ping\n" })).stdout, "ping\n");
  assert.equal((await call("process_kill", job)).status, "killed");
}

async function driveProgressAndCancellation(call) {
  const controller = new globalThis.AbortController();
  const options = { signal: controller.signal, onprogress: () => controller.abort("progressed") };
  await assert.rejects(call("exec", { command: "sleep 9999" }, options), /progressed/);
  const isRunning = ({ status }) => status === "running";
  while ((await call("sandbox_info")).processes.some(isRunning)) await sleep(50);
}

async function driveLifecycle(call) {
  assert.equal((await call("sandbox_update", { memory_mb: 256 })).limits.memory_mb, 256);
  assert.equal((await call("sandbox_control", { action: "stop" })).state, "stopped");
  const { state, sandbox } = await call("sandbox_info");
  assert.equal(state, "stopped");
  assert.deepEqual((await call("sandbox_delete")).deleted, [sandbox]);
}

const [kind, command, ...args] = process.argv.slice(2);
const { client, callTool } = await clients[kind]({ command, args, env: process.env });
const complaints = [];
client.onerror = (error) => complaints.push(error);

try {
  assert.match(client.getInstructions(), /exec/);
  const undriven = new Set((await client.listTools()).tools.map((tool) => tool.name));
  assert.ok(undriven.size > 0);

  const call = async (name, values = {}, options = undefined) => {
    const result = await callTool({ name, arguments: values }, options);
    assert.ok(!result.isError, `${name}: ${result.content[0].text}`);
    undriven.delete(name);
    return result.structuredContent;
  };
  const { sandbox } = await call("sandbox_create", { name: "sdk" });
  assert.equal((await call("sandbox_list")).sandboxes[0].sandbox, sandbox);

  const callInSandbox = (name, values, options) => call(name, { sandbox, ...values }, options);
  await driveFiles(callInSandbox);
  await driveProcesses(callInSandbox);
  await driveProgressAndCancellation(callInSandbox);
  await driveLifecycle(callInSandbox);

  const failure = await callTool({ name: "exec", arguments: { sandbox, command: "true" } });
  assert.equal(failure._meta["paddock/error"].code, "not_found");
  assert.ok(failure.isError && failure.content[0].text.includes(sandbox));
  await assert.rejects(callTool({ name: "exce", arguments: {} }), { code: -32602 });

  assert.deepEqual([...undriven], []);
  assert.deepEqual(complaints, []);
} finally {
  await client.close();
}
