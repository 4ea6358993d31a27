// The tools, through /v1/tools: see docs/http-api.md.
import { ApiError, unreachable } from "./error.js";
import { connection, noteRefusal, token } from "./session.js";

/** @import { Listed, Results } from "./types.js" */

const RETRIES = 15;
const RETRY_MS = 1000;

/**
 * Returns null if no answer of Paddock's came.
 * @param {string} target
 * @param {object} args
 * @param {Record<string, string>} headers
 * @param {AbortSignal} [signal]
 */
async function post(target, args, headers, signal) {
  const bearer = token();
  let response, body;
  try {
    response = await fetch(`/v1/tools/${target}`, {
      method: "POST",
      headers: {
        ...headers,
        Authorization: `Bearer ${bearer}`,
        "Content-Type": "application/json",
      },
      body: JSON.stringify(args),
      credentials: "omit",
      referrerPolicy: "same-origin", // under no-referrer, some browsers send "Origin: null"
      signal,
    });
    body = await response.json();
  } catch {
    signal?.throwIfAborted();
    connection.dispatchEvent(new Event("offline"));
    return null;
  }
  connection.dispatchEvent(new Event("online"));
  if (response.status === 401) noteRefusal(bearer);
  if (!response.ok) throw body.error ? new ApiError(body.error) : unreachable();
  return body;
}

/**
 * A read that wakes nothing, is no activity, and is not traced.
 * @template {keyof Results} T
 * @param {T} tool
 * @param {object} args
 * @param {AbortSignal} [signal]
 * @returns {Promise<Results[T]>}
 */
export async function peek(tool, args, signal) {
  const result = await post(`${tool}?peek`, args, {}, signal);
  if (!result) throw unreachable();
  return result;
}

/**
 * What the user asked for. It rides out a restart, and its key lets it take effect only once.
 * @template {keyof Results} T
 * @param {T} tool
 * @param {object} args
 * @returns {Promise<Results[T]>}
 */
export async function call(tool, args) {
  const key = `console-${crypto.getRandomValues(new Uint32Array(4)).join("-")}`;
  for (let attempt = 0; attempt < RETRIES; attempt++) {
    const result = await post(tool, args, { "Idempotency-Key": key });
    if (result) return result;
    await new Promise((resolve) => setTimeout(resolve, RETRY_MS));
  }
  throw unreachable();
}

/** @param {AbortSignal} signal */
export async function listSandboxes(signal) {
  /** @type {Listed[]} */
  const all = [];
  /** @type {Set<string>} */
  const warnings = new Set();
  for (let cursor = /** @type {string | undefined} */ (""); cursor !== undefined;) {
    /** @type {Results["sandbox_list"]} */
    const page = await peek("sandbox_list", { cursor }, signal);
    all.push(...page.sandboxes);
    for (const warning of page.warnings ?? []) warnings.add(warning);
    cursor = page.cursor;
  }
  return { sandboxes: all, warnings: [...warnings] };
}

/**
 * The path of a file link. Its own origin may not be the one that the user reaches. It keeps the
 * default lifetime, since its end cuts a transfer off.
 * @param {object} args
 */
export async function fileLink(args) {
  const { url } = await call("file_link", args);
  return new URL(url).pathname;
}
