const js = require("@eslint/js");

const browser = ["AbortSignal", "Node", "URL", "document", "fetch", "getSelection", "location", "setTimeout"];

module.exports = [
  js.configs.recommended,
  { files: ["*.js"], languageOptions: { globals: Object.fromEntries(browser.map((name) => [name, "readonly"])) } },
  { files: ["eslint.config.js"], languageOptions: { sourceType: "commonjs" } },
];
