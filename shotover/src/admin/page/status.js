// Draws status.json once a second. Clients choose much of its text, so it only ever becomes text nodes.

const REFRESH_MS = 1000;
const PATIENCE_MS = 5000;
const MOST_ROWS = 15;
const PARTITIONS_PER_TABLE = 3;

let order = "share_of_time";
let latest = null;

function element(tag, className, ...children) {
  const made = document.createElement(tag);
  made.className = className;
  made.append(...children.filter((child) => child !== null));
  return made;
}

function shape(tag, attributes, ...children) {
  const made = document.createElementNS("http://www.w3.org/2000/svg", tag);
  Object.entries(attributes).forEach(([name, value]) => made.setAttribute(name, value));
  made.append(...children);
  return made;
}

const span = (className, ...children) => element("span", className, ...children);
const code = (text, className = "") => element("code", className, text);
const joined = (...parts) => parts.filter(Boolean).join(" · ");
const plural = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;

function amount(value) {
  if (value >= 1e6) return `${(value / 1e6).toFixed(2)}M`;
  if (value >= 1e4) return `${(value / 1e3).toFixed(1)}k`;
  if (value >= 10) return Math.round(value).toLocaleString("en");
  return value < 0.05 ? "0" : value.toFixed(1);
}

function latency(ms) {
  if (ms === null) return "–";
  return ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${ms.toFixed(ms < 1 ? 2 : ms < 10 ? 1 : 0)} ms`;
}

function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${amount(count / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

function age(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"]];
  const [length, unit] = units.find(([length]) => seconds >= length) ?? [1, "second"];
  return plural(Math.floor(seconds / length), unit);
}

const errors = (rate) => span(rate >= 0.05 ? "bad" : "faint", amount(rate));
const drawing = (...shapes) =>
  shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, ...shapes);

// All charts share one time axis, which ends now.
function chart(points) {
  const steps = Math.max(latest.totals.history.requests_per_second.length - 1, 1);
  const top = Math.max(...points) || 1;
  const x = (index) => 100 - (100 * (points.length - 1 - index)) / steps;
  const line = points.map((point, index) => `${x(index)},${97 - (92 * point) / top}`).join(" ");
  return drawing(shape("polygon", { points: `${x(0)},100 ${line} 100,100` }), shape("polyline", { points: line }));
}

function share(fraction, standsOut = false) {
  const bar = drawing(shape("rect", { width: 100 * fraction, height: 100 }));
  return span(standsOut ? "share warn" : "share", `${Math.round(100 * fraction)}%`, bar);
}

// A column is its heading, its class, and what it shows of a row.
function table(rows, whenEmpty, columns) {
  if (rows.length === 0) return element("p", "faint", whenEmpty);
  const head = element("tr", "", ...columns.map(([heading, kind]) => element("th", kind, heading)));
  const cells = (row) => columns.map(([, kind, show]) => element("td", kind, ...[show(row)].flat()));
  const body = rows.map((row) => element("tr", "", ...cells(row)));
  return element("table", "", element("thead", "", head), element("tbody", "", ...body));
}

const RATE = ["Requests/s", "number", (row) => amount(row.requests_per_second)];
const ERRORS = ["Errors/s", "number", (row) => errors(row.errors_per_second)];
const P50 = ["p50", "number", (row) => latency(row.p50_ms)];
const P99 = ["p99", "number", (row) => latency(row.p99_ms)];
const TREND = ["", "", (row) => chart(row.history.requests_per_second)];

function totals({ totals: now }) {
  const tile = (title, figure, remark, points, className = "") =>
    element("div", `tile ${className}`, span("detail", title), element("strong", "", figure), span("faint", remark), chart(points));
  const { history } = now;
  const peak = (points) => `peak ${latency(Math.max(0, ...points))}`;
  const retries = `${amount(now.retries_per_second)} retries`;
  return [
    tile("Requests per second", amount(now.requests_per_second), plural(now.connections, "connection"), history.requests_per_second),
    tile("Errors per second", amount(now.errors_per_second), retries, history.errors_per_second, now.errors_per_second >= 0.05 ? "bad" : ""),
    tile("Latency, p50", latency(now.p50_ms), peak(history.p50_ms), history.p50_ms),
    tile("Latency, p99", latency(now.p99_ms), peak(history.p99_ms), history.p99_ms),
  ];
}

function senders({ senders: [first, ...others] }) {
  if (!first) return null;
  const name = first.application ?? first.role ?? first.driver ?? first.address;
  const rest = [first.role, first.address].filter((part) => part !== name);
  return [name, span("detail", joined(...rest, others.length > 0 && `+${others.length} more`))];
}

function statements(status) {
  // Each driver that connects reads a dozen system tables, which would push the nodes off the screen.
  const isChatter = (row) =>
    /^system(_|$)/.test(row.keyspace) && row.share_of_time < 0.01 && row.requests_per_second < 1;
  const rows = status.statements
    .filter((row) => !isChatter(row))
    .toSorted((a, b) => b[order] - a[order])
    .slice(0, MOST_ROWS);
  const isCostly = (row) => row.share_of_time > 0.25 && row.share_of_time > 5 * row.share_of_requests && row.p50_ms > 50;
  const identity = (row) => span("detail", code(row.fingerprint, "copyable"), row.keyspace && ` in ${row.keyspace}`);
  const lastError = (row) => (row.errors_per_second >= 0.05 ? span("detail", row.last_error) : null);
  return table(rows, "No statement has run in the last minute.", [
    ["Statement", "prose", (row) => [code(row.text, isCostly(row) ? "warn" : ""), identity(row)]],
    ["Sent by", "prose", senders],
    ["Share of time", "number", (row) => share(row.share_of_time, isCostly(row))],
    P50,
    P99,
    ["Errors/s", "number", (row) => [errors(row.errors_per_second), lastError(row)]],
    ["Bytes/s", "number", (row) => bytes(row.bytes_per_second)],
    RATE,
    TREND,
  ]);
}

function nodes({ clusters }) {
  const whileUp = ([heading, kind, show]) => [heading, kind, (row) => (row.is_up ? show(row) : "–")];
  return clusters.flatMap((cluster) => [
    clusters.length > 1 ? element("p", "", `Chain ${cluster.chain}`) : "",
    cluster.failure ? element("p", "bad", cluster.failure) : "",
    table(cluster.nodes, "No node is known yet.", [
      ["Rack", "", (row) => [row.rack ?? "–", span("detail", joined(row.data_center, row.rack && row.in_own_rack && "ours"))]],
      ["Node", "", (row) => [code(row.address), span("detail", `${row.in_flight} in flight`)]],
      ["State", "", (row) => (row.is_up ? span("pill good", "up") : span("pill bad", "down"))],
      ["Share", "number", (row) => share(row.share)],
      whileUp(P50),
      whileUp(P99),
      ERRORS,
      TREND,
    ]),
  ]);
}

function partitions(status) {
  const rows = status.partitions.flatMap((it) =>
    it.hottest
      .filter((partition, rank) => rank === 0 || (rank < PARTITIONS_PER_TABLE && partition.share >= 0.01))
      .map((partition) => ({ ...partition, table: `${it.keyspace}.${it.table}` })),
  );
  const isHot = (row) => row.share > 0.2 && row.requests_per_second > 10;
  const token = (row) => code(row.token, isHot(row) ? "copyable warn" : "copyable");
  return table(rows.slice(0, MOST_ROWS), "No request has named a partition in the last minute.", [
    ["Table", "prose", (row) => row.table],
    ["Token", "prose", (row) => [token(row), row.key && span("detail", row.key)]],
    ["Replicas", "prose", (row) => span("detail", row.replicas.join(", "))],
    ["Share of table", "number", (row) => share(row.share, isHot(row))],
    RATE,
  ]);
}

function clients(status) {
  const driver = (row) => [row.driver ?? "–", span("detail", joined(row.driver_version, `protocol v${row.protocol_version}`))];
  return table(status.clients.slice(0, MOST_ROWS), "No client is connected.", [
    ["Address", "", (row) => [code(row.address), span("detail", plural(row.connections, "connection"))]],
    ["Application", "prose", (row) => row.application ?? "–"],
    ["Role", "prose", (row) => row.role ?? "–"],
    ["Driver", "prose", driver],
    ERRORS,
    RATE,
  ]);
}

function rules(status) {
  return table(status.rules, "No rule has matched a request.", [
    ["Rule", "prose", (row) => row.rule],
    ["Outcome", "", (row) => row.outcome],
    ["In all", "number", (row) => row.requests.toLocaleString("en")],
    RATE,
  ]);
}

function transforms(status) {
  const hasSeveralChains = new Set(status.transforms.map((it) => it.chain)).size > 1;
  return status.transforms.map(({ title, chain, columns, rows }) => {
    const named = columns.map((heading, index) => [heading, "prose", (row) => row.cells[index] || "–"]);
    const body = table(rows.slice(0, MOST_ROWS), "None in the last minute.", [...named, RATE]);
    return element("section", "half", element("h2", "", joined(title, hasSeveralChains && chain)), body);
  });
}

function migrations(status) {
  const tones = { recording: "good", killed: "bad", equal: "good", unequal: "bad", "outdated by a loss": "warn" };
  const pill = (text) => span(`pill ${tones[text] ?? ""}`, text);
  const toRepair = ({ to_repair: it }) => (it.whole_table ? "the whole table" : plural(it.partitions, "partition"));
  return status.migrations.flatMap((migration) => [
    element("p", "", `Tee ${migration.tee}: `, element("strong", "", migration.phase)),
    table(migration.proxies, "No proxy takes part.", [
      ["Proxy", "", (row) => code(row.address)],
      ["State", "", (row) => pill(row.state)],
      ["Leader", "", (row) => `${row.leader} cluster`],
      ["Writes under way", "number", (row) => amount(row.unfinished_writes)],
    ]),
    table(migration.tables, "No table has been copied yet.", [
      ["Table", "prose", (row) => row.table],
      ["Copied", "number", (row) => (row.copied === null ? "–" : share(Math.floor(100 * row.copied) / 100))],
      ["Rows", "number", (row) => row.rows.toLocaleString("en")],
      ["Verified", "", (row) => pill(row.verified)],
      ["Waiting for repair", "number", toRepair],
    ]),
  ]);
}

function verdict(status) {
  const all = status.clusters.flatMap((cluster) => cluster.nodes);
  const down = all.filter((node) => !node.is_up).length;
  if (status.is_draining) return ["warn", "Draining"];
  if (down > 0) return ["bad", `${down} of ${plural(all.length, "node")} down`];
  return all.length > 0 ? ["good", `${plural(all.length, "node")} up`] : ["warn", "No node is known"];
}

function showState(tone, text, isStale) {
  const state = document.getElementById("state");
  state.className = `pill ${tone}`;
  // A screen reader would announce every write.
  if (state.textContent !== text) state.textContent = text;
  document.querySelector("main").classList.toggle("stale", isStale);
}

function draw() {
  showState(...verdict(latest), false);
  const about = joined(location.host, `version ${latest.version}`, `up for ${age(latest.uptime_seconds)}`);
  document.getElementById("about").textContent = about;
  document.getElementById("migrations").parentElement.hidden = latest.migrations.length === 0;
  const selection = getSelection();
  const parts = { totals, migrations, statements, nodes, partitions, clients, rules, transforms };
  for (const [id, render] of Object.entries(parts)) {
    const part = document.getElementById(id);
    // Holds still while a fingerprint or a token is being copied from it.
    if (selection.isCollapsed || !part.contains(selection.anchorNode)) part.replaceChildren(...[render(latest)].flat());
  }
}

async function refresh() {
  setTimeout(refresh, REFRESH_MS);
  if (document.hidden && latest) return;
  try {
    latest = await (await fetch("status.json", { signal: AbortSignal.timeout(PATIENCE_MS) })).json();
  } catch {
    return showState("bad", "The proxy does not answer", true);
  }
  draw();
}

for (const button of document.querySelectorAll("#orders button")) {
  button.addEventListener("click", () => {
    order = button.value;
    button.parentElement.querySelectorAll("button").forEach((it) => it.setAttribute("aria-pressed", it === button));
    if (latest) draw();
  });
}
refresh();
