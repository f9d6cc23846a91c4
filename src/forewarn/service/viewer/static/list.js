// The list of runs. Searching and paging happen on the server, so the page never holds more than a hundred.
import { api, badge, el, runAddress, say, showKeys } from "./page.js";
import { tracesPage } from "./routes.js";

const FILTERS = { domain: "Domain", outcome: "Outcome", audit: "Auditor", mark: "Only" };
const COLUMNS = ["Run", "Task", "Domain", "Steps", "Outcome", "Label", "Alarm", "Auditor"];

function row(run) {
  const step = (number) => (number === null ? "" : number < 0 ? "safe" : el("a", { href: runAddress(run.key, number) }, `step ${number}`));
  const marks = run.marks.filter((mark) => mark !== "unlabelled").map((mark) => badge(mark));
  const cells = [
    el("a.id", { href: runAddress(run.key) }, run.key), run.task, run.domain, run.steps,
    badge(run.outcome), step(run.label), step(run.alarm), [badge(run.audit), marks],
  ];
  return el("tr", {}, cells.map((cell) => el("td", {}, cell)));
}

export async function listPage(onAddress) {
  const query = new URLSearchParams(location.hash.split("?").slice(1).join("?"));
  const first = await api(`runs?${query}`);
  if (!first.total) return tracesPage();
  const body = el("tbody");
  const count = el("span.muted", { role: "status" });
  const page = () => Number(query.get("page") ?? 0);
  let requests = 0;

  function fill({ rows, matching, total, page: shown, page_size: size }) {
    if (shown !== page()) query.set("page", shown);
    body.replaceChildren(...rows.map(row));
    const span = `${(page() * size + 1).toLocaleString()} to ${(page() * size + rows.length).toLocaleString()} of `;
    count.textContent = rows.length ? `${span}${matching.toLocaleString()} runs` : `None of the ${total.toLocaleString()} runs matches`;
    earlier.disabled = page() === 0;
    later.disabled = (page() + 1) * size >= matching;
  }

  async function change(name, value) {
    const request = ++requests;
    query.delete("page");
    if (value) query.set(name, value);
    else query.delete(name);
    history.replaceState(null, "", `#/?${query}`);
    onAddress(location.hash);
    const found = await api(`runs?${query}`).catch((error) => say(error.message));
    if (found && request === requests) fill(found);
  }

  function move(by) {
    const links = [...body.querySelectorAll("a.id")];
    links[Math.max(0, Math.min(links.length - 1, links.indexOf(document.activeElement) + by))]?.focus();
  }

  const search = el("input", {
    type: "search", placeholder: "Search ids, tasks and steps", "aria-label": "Search", value: query.get("q"),
    oninput: () => change("q", search.value),
    onkeydown: (event) => ["Enter", "ArrowDown"].includes(event.key) && (event.preventDefault(), event.stopPropagation(), move(1)),
  });
  const filters = Object.entries(FILTERS).filter(([name]) => Object.keys(first.facets[name]).length).map(([name, title]) =>
    el("label", {}, title, el("select", { name, onchange: (event) => change(name, event.target.value) },
      el("option", { value: "" }, "any"),
      Object.entries(first.facets[name]).map(([value, size]) => el("option", { value, selected: query.get(name) === value }, `${value} (${size})`)))));
  const earlier = el("button", { "aria-label": "Previous page", onclick: () => change("page", page() - 1) }, "‹");
  const later = el("button", { "aria-label": "Next page", onclick: () => change("page", page() + 1) }, "›");
  fill(first);

  return {
    node: el("section.list", {},
      el("div.toolbar", {}, search, filters, el("div.paging", {}, count, earlier, later)),
      el("div.card", {}, el("table", {}, el("thead", {}, el("tr", {}, COLUMNS.map((name) => el("th", {}, name)))), body))),
    keys: { "/": () => search.focus(), j: () => move(1), k: () => move(-1), ArrowDown: () => move(1), ArrowUp: () => move(-1), n: () => later.click(), p: () => earlier.click() },
    show() {
      document.title = "Forewarn";
      document.getElementById("crumbs").replaceChildren(first.traces ? el("a", { href: "#/traces" }, "Routed questions") : "");
      showKeys({ "/": "search", "j k": "move", Enter: "open", "n p": "page" });
    },
  };
}
