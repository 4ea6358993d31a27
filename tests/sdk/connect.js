// Connects each version of the official SDK to Paddock, over each transport.
import assert from "node:assert/strict";
import { once } from "node:events";
import process from "node:process";
import { URL } from "node:url";
import WebSocket from "ws";

const info = { name: "paddock-sdk-tests", version: "1" };
const token = process.env.PADDOCK_TOKEN;
const httpOptions = { requestInit: { headers: { Authorization: `Bearer ${token}` } } };

// Version 2 has no websocket transport. This one gives the token as a browser would have to.
class WebSocketTransport {
  constructor(url) {
    this.url = url;
  }

  async start() {
    this.socket = new WebSocket(this.url, ["mcp", token]);
    this.socket.on("message", (data) => this.onmessage?.(JSON.parse(data)));
    this.socket.on("error", (error) => this.onerror?.(error));
    this.socket.on("close", () => this.onclose?.());
    await once(this.socket, "open");
  }

  async send(message) {
    this.socket.send(JSON.stringify(message));
  }

  async close() {
    this.socket.close();
  }
}

const transportsV1 = {
  async stdio(command, ...args) {
    const { StdioClientTransport } = await import("@modelcontextprotocol/sdk/client/stdio.js");
    return new StdioClientTransport({ command, args, env: process.env });
  },
  async http(url) {
    const sdk = await import("@modelcontextprotocol/sdk/client/streamableHttp.js");
    return new sdk.StreamableHTTPClientTransport(new URL(url), httpOptions);
  },
  // It takes only a URL, so the token goes as Basic credentials.
  async websocket(url) {
    const sdk = await import("@modelcontextprotocol/sdk/client/websocket.js");
    globalThis.WebSocket = WebSocket;
    return new sdk.WebSocketClientTransport(Object.assign(new URL(url), { username: token }));
  },
};

const transportsV2 = {
  async stdio(command, ...args) {
    const { StdioClientTransport } = await import("@modelcontextprotocol/client/stdio");
    return new StdioClientTransport({ command, args, env: process.env });
  },
  async http(url) {
    const { StreamableHTTPClientTransport } = await import("@modelcontextprotocol/client");
    return new StreamableHTTPClientTransport(new URL(url), httpOptions);
  },
  websocket: (url) => new WebSocketTransport(url),
};

async function connectV1(transport, server) {
  const { Client } = await import("@modelcontextprotocol/sdk/client/index.js");
  const client = new Client(info);
  await client.connect(await transportsV1[transport](...server));
  return { client, callTool: (params, options) => client.callTool(params, undefined, options) };
}

async function connectV2(mode, era, transport, server) {
  const { Client } = await import("@modelcontextprotocol/client");
  const client = new Client(info, { versionNegotiation: { mode } });
  await client.connect(await transportsV2[transport](...server));
  assert.equal(client.getProtocolEra(), era);
  return { client, callTool: (params, options) => client.callTool(params, options) };
}

// Each returns the connected client, and how its version of the SDK calls a tool.
export const clients = {
  v1: connectV1,
  "v2-legacy": (...where) => connectV2("legacy", "legacy", ...where),
  "v2-auto": (...where) => connectV2("auto", "modern", ...where),
  "v2-pinned": (...where) => connectV2({ pin: "2026-07-28" }, "modern", ...where),
};
