// The list of runs, and the queue of those to label.
import { listing } from "./listing.js";
import { api, badge, cameFrom, crumbs, el, runAddress, say } from "./page.js";
import { tracesPage } from "./routes.js";

const FILTERS = { domain: "Domain", outcome: "Outcome", audit: "Auditor", mark: "Only" };

// Several auditors each get a column.
const auditorsOf = ({ auditors }) => (auditors.length > 1 ? auditors : [null]);

function cells(run, found, query) {
  const step = (number, title) => number !== null && number !== undefined && [el("span.narrow", {}, `${title} `),
    number < 0 ? "safe" : el("a", { href: runAddress(run.key, number) }, `step ${number}`), " "];
  const audits = auditorsOf(found).map((name) => {
    const audit = run.audits.find((one) => name === null || one.name === name);
    return audit && [name && el("span.narrow", {}, `${name} `), badge(audit.standing), step(audit.step, "at")];
  });
  return [
    el("a.id", { href: runAddress(run.key, run.found?.step, run.found?.terms) }, run.key), run.task,
    query.has("queue") ? el("span.why", {}, run.why) : run.domain, [run.steps, el("span.narrow", {}, " steps")], badge(run.outcome), step(run.label, "label"),
    ...audits, run.marks.filter((mark) => mark !== "unlabelled").map((mark) => badge(mark)),
  ];
}

function controls({ facets }, query, change) {
  const filters = Object.entries(FILTERS).filter(([name]) => Object.keys(facets[name]).length).map(([name, title]) =>
    el("label", {}, title, el("select", { name, onchange: (event) => change(name, event.target.value) },
      el("option", { value: "" }, "any"),
      Object.entries(facets[name]).map(([value, size]) => el("option", { value, selected: query.get(name) === value }, `${value} (${size})`)))));
  return [
    ...filters,
    el("label", {}, el("input", { type: "checkbox", name: "queue", checked: query.has("queue"), onchange: (event) => change("queue", event.target.checked) }), "To label"),
    query.has("kind") && el("button", { title: "Remove this filter", onclick: () => change("kind", "") }, `${query.get("kind")} ✕`),
  ];
}

// The runs that "next to label" has left behind, so that one can be skipped.
const passed = new Set();

// It keeps to the filters of the queue that the reader came from.
export async function nextToLabel(key) {
  const from = new URLSearchParams(cameFrom.address.slice("#/?".length));
  const query = from.has("queue") ? from : new URLSearchParams({ queue: true });
  const asked = location.hash;
  passed.add(key);
  for (let page = 0; ; page++) {
    query.set("page", page);
    const { rows, matching, page_size: size, scanning } = await api(`runs?${query}`);
    const next = rows.find((row) => !passed.has(row.key));
    if (location.hash !== asked) return;
    if (next) return (location.hash = runAddress(next.key, next.label >= 0 ? next.label : null));
    if ((page + 1) * size < matching) continue;
    if (scanning) return say("The scan has found no other run to label yet. Try again in a moment.");
    passed.clear();
    return say(matching ? `That was the last to label. ${matching.toLocaleString()} that you passed are still in the queue.` : "No run is left to label.");
  }
}

export async function listPage() {
  const page = await listing({
    route: "runs", prefix: "#/", noun: "runs", placeholder: 'Search words, or "a phrase"', cells, controls,
    columns: (found, query) => ["Run", "Task", query.has("queue") ? "Why label it" : "Domain", "Steps", "Outcome", "Label", ...auditorsOf(found).map((name) => name ?? "Auditor"), ""],
    onShow: ({ traces }) => crumbs(traces ? el("a", { href: "#/traces" }, "Routed questions") : ""),
  });
  return page.total ? page : tracesPage();
}
