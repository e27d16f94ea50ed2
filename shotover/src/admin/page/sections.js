// What the page shows of status.json.

import { button, code, element, keyed, span, withAttributes } from "./dom.js";
import { age, amount, bytes, chart, clock, joined, latency, percent, plural, share, whole } from "./format.js";
import { column, tableSection, view } from "./table.js";

const isFailing = (row) => row.errors_per_second >= 0.05;
const isSystem = (keyspace) => /^system(_|$)/.test(keyspace);
const errorRate = (row) => span(isFailing(row) ? "bad" : "faint", amount(row.errors_per_second));
const lacking = (count, what) => count > 0 && `The proxy has no room for ${whole(count)} ${what}.`;
const identify = ({ source, address, role, application, driver, driver_version, protocol_version }) =>
  JSON.stringify([source, address, role, application, driver, driver_version, protocol_version]);

const RATE = column("Requests/s", "number", "requests_per_second", (row) => amount(row.requests_per_second));
const ERRORS = column("Errors/s", "number", "errors_per_second", errorRate);
const P50 = column("p50", "number", "p50_ms", (row) => latency(row.p50_ms));
const P99 = column("p99", "number", "p99_ms", (row) => latency(row.p99_ms));
const trend = (status) => column("", "trend", null, (row) => chart(row.history.requests_per_second, status));

const copyable = (text, className = "") =>
  span("copy", code(text, `copyable ${className}`), button("copy", text, "Copy", { "aria-label": `Copy ${text}` }));

const statement = ({ text, fingerprints, keyspace }, className = "") => [
  code(text, className),
  span("detail", fingerprints.map((it) => copyable(it)), keyspace && `in ${keyspace}`),
];

const clientName = (client) => client.application ?? client.role ?? client.driver ?? client.address;

function clientCell(client, className = "", remark = null) {
  const rest = [client.role, client.address].filter((part) => part !== clientName(client));
  return [span(className, clientName(client)), span("detail", joined(...rest, remark))];
}

function totals(status) {
  const { totals: now } = status;
  const tile = (title, figure, remark, points, className = "") =>
    element("div", `tile ${className}`, span("detail", title), element("strong", "", figure), span("faint", remark), chart(points, status));
  const { history } = now;
  const peak = (points) => `peak ${latency(Math.max(0, ...points))}`;
  const retries = `${amount(now.retries_per_second)} retries`;
  const tiles = [
    tile("Requests per second", amount(now.requests_per_second), plural(now.connections, "connection"), history.requests_per_second),
    tile("Errors per second", amount(now.errors_per_second), retries, history.errors_per_second, isFailing(now) ? "bad" : ""),
    tile("Latency, p50", latency(now.p50_ms), peak(history.p50_ms), history.p50_ms),
    tile("Latency, p99", latency(now.p99_ms), peak(history.p99_ms), history.p99_ms),
  ];
  return keyed("totals", withAttributes(element("div", "", tiles), { id: "totals" }));
}

function reloadFailure({ configuration: { reload_failure: failure, seconds_in_force: seconds } }) {
  if (!failure) return [];
  const title = element("h2", "bad", `A reload failed ${age(failure.seconds_ago)} ago`);
  const effect = element("p", "", `The files of ${age(seconds)} ago are still in force.`);
  return keyed("reload", withAttributes(element("section", "", title, effect, element("pre", "", failure.cause)), { id: "reload" }));
}

function errors(status) {
  const rows = status.errors.map((row) => ({ ...row, text: row.statement?.text, sender: clientName(row.client), recency: -row.seconds_ago }));
  const unread = (row) => span("faint", row.during === "statement" || row.during === "prepare" ? "Refused by the proxy" : "–");
  const last = (row) => [clock(new Date(row.last_time)), span("detail", `${age(row.seconds_ago)} ago`)];
  return tableSection({
    id: "errors",
    title: "Errors",
    rows,
    key: (row) => joined(row.name, row.during, row.text, identify(row.client)),
    sort: "recency",
    limit: 5,
    // Drivers try system tables that the cluster may not have.
    isMinor: (row) => row.name === "invalid" && isSystem(row.statement?.keyspace) && row.count < 20,
    whenEmpty: "None in the last ten minutes.",
    lacks: lacking(status.left_out.errors, "more errors"),
    columns: [
      column("Error", "", "name", (row) => [span("bad", row.name), row.during !== "statement" && span("detail", `in a ${row.during}`)]),
      column("Statement", "prose statement", "text", (row) => (row.statement ? statement(row.statement) : unread(row))),
      column("Client", "prose", "sender", (row) => clientCell(row.client)),
      column("Count", "number", "count", (row) => whole(row.count)),
      column("Last", "number", "recency", last),
    ],
  });
}

function inFlight(status) {
  const others = status.clusters.flatMap((it) => it.nodes).reduce((sum, node) => sum + node.in_flight, 0) - status.in_flight.length;
  return tableSection({
    id: "in-flight",
    title: "In flight",
    rows: status.in_flight.map((row, index) => ({ ...row, index, sender: clientName(row) })),
    key: (row) => row.index,
    sort: "age_ms",
    limit: 5,
    whenEmpty: "No request has waited a quarter of a second.",
    lacks: others > 0 && `${plural(others, "younger request")} not listed.`,
    columns: [
      column("Age", "number", "age_ms", (row) => span(row.age_ms >= 2000 ? "warn" : "", latency(row.age_ms))),
      column("Statement", "prose statement", "text", statement),
      column("Client", "prose", "sender", (row) => clientCell(row)),
      column("Node", "", "nodes", (row) => row.nodes.map((node) => span("detail", node))),
    ],
  });
}

const statementKey = (row) => joined(row.fingerprint, row.text);

function senders(row) {
  const isOpen = view("statements").opened.has(statementKey(row));
  const sender = (it) => {
    const remark = it.share_of_errors > 0 ? `${percent(it.share_of_errors)} of errors` : isOpen && `${percent(it.share)} of requests`;
    return element("div", "sender", clientCell(it, it.share_of_errors > 0 ? "bad" : "", remark));
  };
  const others = `${row.has_more_senders ? "over " : "+"}${row.senders.length - 1} more`;
  const toggle = button("open", statementKey(row), isOpen ? "fewer" : others, { "aria-expanded": isOpen });
  return [...row.senders.slice(0, isOpen ? Infinity : 1).map(sender), row.senders.length > 1 && keyed("more", toggle)];
}

function statements(status) {
  const isCostly = (row) => row.share_of_time > 0.25 && row.share_of_time > 5 * row.share_of_requests && row.p50_ms > 50;
  return tableSection({
    id: "statements",
    title: "Statements",
    className: "",
    rows: status.statements.map((row) => ({ ...row, sender: row.senders[0] && clientName(row.senders[0]) })),
    key: statementKey,
    sort: "share_of_time",
    // Each driver that connects reads a dozen system tables, which would push the nodes off the screen.
    isMinor: (row) => isSystem(row.keyspace) && row.share_of_time < 0.01 && !isFailing(row) && row.requests_per_second < 2,
    whenEmpty: "No statement has run in the last minute.",
    lacks: lacking(status.left_out.statements, "or more lighter statements"),
    columns: [
      column("Statement", "prose statement", "text", (row) => statement(row, isCostly(row) ? "warn" : "")),
      column("Sent by", "prose", "sender", senders),
      column("Share of time", "number", "share_of_time", (row) => share(row.share_of_time, isCostly(row))),
      P50,
      P99,
      { ...ERRORS, show: (row) => [errorRate(row), isFailing(row) && span("detail", row.last_error)] },
      column("Bytes/s", "number", "bytes_per_second", (row) => bytes(row.bytes_per_second)),
      RATE,
      trend(status),
    ],
  });
}

function nodes(status) {
  const { clusters } = status;
  const whileUp = (it) => ({ ...it, show: (row) => (row.is_up ? it.show(row) : "–") });
  const chain = (cluster) => clusters.length > 1 && `chain ${cluster.chain}`;
  const place = (row) => joined(row.data_center, row.rack && row.in_own_rack && "ours", row.chain);
  return tableSection({
    id: "nodes",
    title: "Nodes",
    lead: clusters.filter((it) => it.failure).map((it) => element("p", "bad", joined(chain(it), it.failure))),
    rows: clusters.flatMap((it) => it.nodes.map((node) => ({ ...node, chain: chain(it), state: node.is_up ? "up" : "down" }))),
    key: (row) => joined(row.chain, row.address),
    // So that a node which is down is never among those that wait for "Show all".
    sort: "state",
    whenEmpty: "No node is known yet.",
    columns: [
      column("Rack", "", "rack", (row) => [row.rack ?? "–", span("detail", place(row))]),
      column("Node", "", "address", (row) => [code(row.address), span("detail", `${row.in_flight} in flight`)]),
      column("State", "", "state", (row) => span(row.is_up ? "pill good" : "pill bad", row.state)),
      column("Share", "number", "share", (row) => share(row.share)),
      whileUp(P50),
      whileUp(P99),
      ERRORS,
      trend(status),
    ],
  });
}

function partitions(status) {
  const isHot = (row) => row.share > 0.2 && row.requests_per_second > 10;
  const token = (row) => [copyable(row.token, isHot(row) ? "warn" : ""), row.key && span("detail", row.key)];
  return tableSection({
    id: "partitions",
    title: "Hot partitions",
    rows: status.partitions.flatMap((it) => it.hottest.map((row, rank) => ({ ...row, rank, table: `${it.keyspace}.${it.table}` }))),
    key: (row) => joined(row.table, row.token),
    isMinor: (row) => row.rank > 2 || (row.rank > 0 && row.share < 0.01),
    whenEmpty: "No request has named a partition in the last minute.",
    lacks: lacking(status.left_out.partitions, "more tables"),
    columns: [
      column("Table", "prose", "table"),
      column("Token", "prose", "token", token),
      column("Replicas", "", "replicas", (row) => row.replicas.map((node) => span("detail", node))),
      column("Of table", "number", "share", (row) => share(row.share, isHot(row))),
      RATE,
    ],
  });
}

function clients(status) {
  const driver = (row) => [row.driver ?? "–", span("detail", joined(row.driver_version, `protocol v${row.protocol_version}`))];
  const most = status.clients.reduce((a, b) => (b.connections > a.connections ? b : a), status.clients[0]);
  const holdsMost = status.clients.length > 1 && most.connections > Math.max(20, status.totals.connections / 2);
  return tableSection({
    id: "clients",
    title: "Clients",
    lead: holdsMost && element("p", "warn", `${clientName(most)} has ${whole(most.connections)} of ${plural(status.totals.connections, "connection")}.`),
    rows: status.clients,
    key: identify,
    whenEmpty: "No client is connected.",
    lacks: lacking(status.left_out.clients, "quieter clients"),
    columns: [
      column("Address", "", "address", (row) => code(row.address)),
      column("Application", "prose", "application"),
      column("Role", "prose", "role"),
      column("Driver", "prose", "driver", driver),
      column("Connections", "number", "connections", (row) => whole(row.connections)),
      ERRORS,
      RATE,
    ],
  });
}

function rules(status) {
  const { chains, seconds_in_force: seconds } = status.configuration;
  return tableSection({
    id: "rules",
    title: "Chains and rules in force",
    lead: [
      ...chains.map((it) => element("p", "", `${it.name}: `, code(it.transforms.join(" → ")))),
      element("p", "faint", `Loaded ${age(seconds)} ago.`),
    ],
    rows: status.rules,
    key: (row) => joined(row.rule, row.outcome),
    whenEmpty: "There is no rule.",
    columns: [
      column("Rule", "prose", "rule", (row) => [row.rule, row.has_expired && span("detail warn", "expired")]),
      column("Outcome", "", "outcome"),
      column("In all", "number", "requests", (row) => whole(row.requests)),
      RATE,
    ],
  });
}

function transforms(status) {
  const hasSeveralChains = new Set(status.transforms.map((it) => it.chain)).size > 1;
  return status.transforms.map(({ title, chain, columns, rows, left_out: leftOut }) =>
    tableSection({
      id: joined(title, chain, ...columns).replaceAll(" ", "-"),
      title: joined(title, hasSeveralChains && chain),
      rows: rows.map((row) => ({ ...row.cells, ...row })),
      key: (row) => JSON.stringify(row.cells),
      whenEmpty: "None in the last minute.",
      lacks: lacking(leftOut, "quieter rows"),
      columns: [...columns.map((heading, index) => column(heading, "prose", `${index}`, (row) => row[index] || "–")), RATE],
    }),
  );
}

function migration({ tee, phase, proxies, tables }, index) {
  const tones = { recording: "good", killed: "bad", equal: "good", unequal: "bad", "outdated by a loss": "warn" };
  const pill = (heading, field) => column(heading, "", field, (row) => span(`pill ${tones[row[field]] ?? ""}`, row[field]));
  const toRepair = ({ to_repair: it }) => (it.whole_table ? "the whole table" : plural(it.partitions, "partition"));
  return [
    tableSection({
      id: `migration-${index}`,
      title: "Migration",
      lead: element("p", "", `Tee ${tee}: `, element("strong", "", phase)),
      rows: proxies,
      key: (row) => row.address,
      whenEmpty: "No proxy takes part.",
      columns: [
        column("Proxy", "", "address", (row) => code(row.address)),
        pill("State", "state"),
        column("Leader", "", "leader", (row) => `${row.leader} cluster`),
        column("Writes under way", "number", "unfinished_writes", (row) => amount(row.unfinished_writes)),
      ],
    }),
    tableSection({
      id: `migration-${index}-tables`,
      title: "Migration's tables",
      rows: tables.map((row) => ({ ...row, waiting: row.to_repair.whole_table ? Infinity : row.to_repair.partitions })),
      key: (row) => row.table,
      whenEmpty: "No table has been copied yet.",
      columns: [
        column("Table", "prose", "table"),
        column("Copied", "number", "copied", (row) => (row.copied === null ? "–" : share(Math.floor(100 * row.copied) / 100))),
        column("Rows", "number", "rows", (row) => whole(row.rows)),
        pill("Verified", "verified"),
        column("Waiting for repair", "number", "waiting", toRepair),
      ],
    }),
  ];
}

const migrations = (status) =>
  keyed("migrations", withAttributes(element("div", "", status.migrations.flatMap(migration)), { id: "migrations" }));

export const sections = (status) =>
  [totals, reloadFailure, migrations, errors, inFlight, statements, nodes, partitions, clients, rules, transforms].flatMap((it) => it(status));
