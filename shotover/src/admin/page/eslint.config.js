const js = require("@eslint/js");

const browser = ["AbortSignal", "Node", "document", "fetch", "getSelection", "location", "setTimeout"];

module.exports = [
  js.configs.recommended,
  { files: ["status.js"], languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) } },
  { files: ["eslint.config.js"], languageOptions: { sourceType: "commonjs" } },
];
