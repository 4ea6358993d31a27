import shared from "../sdk/eslint.config.js";

// Functions that are handed to page.evaluate() run in the browser.
const browser = ["document", "fetch", "WebSocket", "window"];

export default [
  ...shared,
  { languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) } },
];
