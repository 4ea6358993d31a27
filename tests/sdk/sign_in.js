// Given only Paddock's URL, the official SDK finds the issuer, registers, signs in and calls a tool.
import assert from "node:assert/strict";
import process from "node:process";
import { URL, URLSearchParams } from "node:url";

const [version, url] = process.argv.slice(2);
const sdk =
  version === "v1"
    ? {
        ...(await import("@modelcontextprotocol/sdk/client/index.js")),
        ...(await import("@modelcontextprotocol/sdk/client/auth.js")),
        ...(await import("@modelcontextprotocol/sdk/client/streamableHttp.js")),
      }
    : await import("@modelcontextprotocol/client");

// Nothing listens there: the browser below stops before it.
const redirectUrl = "http://localhost/callback";
const kept = {};
const keep = (name) => (value) => void (kept[name] = value);
const authProvider = {
  redirectUrl,
  clientMetadata: { redirect_uris: [redirectUrl], token_endpoint_auth_method: "none" },
  clientInformation: () => kept.client,
  saveClientInformation: keep("client"),
  tokens: () => kept.tokens,
  saveTokens: keep("tokens"),
  codeVerifier: () => kept.verifier,
  saveCodeVerifier: keep("verifier"),
  discoveryState: () => kept.discovery,
  saveDiscoveryState: keep("discovery"),
  redirectToAuthorization: keep("page"),
};

// Follows redirects, and fills in the provider's forms. Returns the callback's query.
async function browse(start) {
  const cookies = new Map();
  let [place, body] = [start];
  while (place.origin === start.origin) {
    const headers = { Cookie: [...cookies.values()].join("; ") };
    const method = body ? "POST" : "GET";
    const answer = await globalThis.fetch(place, { method, headers, body, redirect: "manual" });
    for (const line of answer.headers.getSetCookie())
      cookies.set(line.split("=")[0], line.split(";")[0]);
    const page = await answer.text();
    assert.ok(answer.status < 400, page);
    const prompt = page.match(/name="prompt" value="(\w+)"/)?.[1];
    body = prompt && new URLSearchParams({ prompt, login: "alice", password: "any" });
    if (!body) place = new URL(answer.headers.get("location"), place);
  }
  assert.ok(place.searchParams.has("code"), place.href);
  return place.searchParams;
}

const newClient = () => new sdk.Client({ name: "paddock-sdk-tests", version: "1" });
const newTransport = () => new sdk.StreamableHTTPClientTransport(new URL(url), { authProvider });

const refused = newTransport();
await assert.rejects(newClient().connect(refused), sdk.UnauthorizedError);
assert.equal(kept.page.searchParams.get("resource"), url);
const query = await browse(kept.page);
await refused.finishAuth(version === "v1" ? query.get("code") : query);

const client = newClient();
await client.connect(newTransport());
const result = await client.callTool({ name: "exec", arguments: { command: "echo signed in" } });
assert.equal(result.structuredContent.stdout, "signed in\n");
await client.close();
