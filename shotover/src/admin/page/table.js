// A section with a table that can be sorted and filtered, and that says what it leaves out.

import { button, element, keyed, withAttributes } from "./dom.js";
import { plural, whole } from "./format.js";

const views = new Map();

// What the reader has done to the table `id`.
export function view(id) {
  if (!views.has(id)) views.set(id, { sort: null, isReversed: false, filter: "", showsAll: false, opened: new Set() });
  return views.get(id);
}

// `field` is what the column sorts by, and by default what it shows. Numbers sort with the largest first.
export const column = (heading, kind, field, show = (row) => row[field] ?? "–") => ({ heading, kind, field, show });

const words = (value) => (typeof value === "string" ? [value] : Object.values(value ?? {}).flatMap(words));

function compare(a, b) {
  const isNumber = [a, b].some((it) => typeof it === "number");
  return isNumber ? (b ?? -1) - (a ?? -1) : String(a ?? "").localeCompare(String(b ?? ""), "en", { numeric: true });
}

function header({ heading, kind, field }, { sort, isReversed }) {
  if (!field) return element("th", kind, heading);
  const made = element("th", kind, button("sort", field, heading));
  const isDescending = (kind === "number") !== isReversed;
  return field === sort ? withAttributes(made, { "aria-sort": isDescending ? "descending" : "ascending" }) : made;
}

// `key` tells a row from the others. Rows that are `isMinor`, or beyond `limit`, wait for "Show all". `lacks` says
// what the proxy itself has left out.
export function tableSection({ id, title, className = "half", lead, rows, columns, key, whenEmpty, lacks, ...options }) {
  const { sort = null, limit = 15, isMinor = () => false } = options;
  const state = view(id);
  state.sort ??= sort;
  const filter = state.filter.trim().toLowerCase();
  const cell = (row, it) => withAttributes(element("td", it.kind, it.show(row)), { "data-label": it.heading });
  // A row's own text includes what is folded away, such as a statement's other senders.
  const texts = (row) => [...words(row), ...columns.filter((it) => it.field).map((it) => cell(row, it).textContent)];
  const matching = filter ? rows.filter((row) => texts(row).some((it) => it.toLowerCase().includes(filter))) : rows;
  const sorted = matching.toSorted((a, b) => (state.isReversed ? -1 : 1) * compare(a[state.sort], b[state.sort]));
  const folded = sorted.filter((row) => filter || !isMinor(row)).slice(0, limit);
  const shown = state.showsAll ? sorted : folded;

  const body = shown.map((row) => keyed(key(row), element("tr", "", columns.map((it) => cell(row, it)))));
  const head = element("tr", "", columns.map((it) => header(it, state)));
  const table = element("table", "", element("thead", "", head), element("tbody", "", body));
  const input = withAttributes(element("input", ""), { type: "search", placeholder: "Filter", "aria-label": `Filter ${title}` });
  const footer = [
    rows.length === 0 && `${whenEmpty} `,
    shown.length < rows.length && `Showing ${whole(shown.length)} of ${plural(rows.length, "row")}. `,
    folded.length < sorted.length && keyed("all", button("showAll", "", state.showsAll ? "Show fewer" : "Show all")),
    lacks && ` ${lacks}`,
  ];
  const section = element(
    "section",
    className,
    element("div", "heading", element("h2", "", title), (rows.length > 0 || state.filter) && input),
    lead && keyed("lead", element("div", "", lead)),
    shown.length > 0 && keyed("table", table),
    keyed("footer", element("p", "faint", footer)),
  );
  return keyed(id, withAttributes(section, { id }));
}
