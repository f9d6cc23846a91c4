// The first page: what the scan finds in these runs.
import { addressQuery, api, badge, cameFrom, crumbs, el, runAddress, say, showKeys } from "./page.js";
import { tracesPage } from "./routes.js";

// How the reader left the page: its address, its scroll, the open rows and the link that was followed.
let left = null;

const listAddress = (filters) => `#/?${new URLSearchParams(filters)}`;
const signed = (value) => `${value > 0 ? "+" : ""}${value.toFixed(1)}`;
const runCount = (count) => `${count.toLocaleString()} run${count === 1 ? "" : "s"}`;
const commonestFirst = (kinds) => kinds.toSorted((one, other) => other.runs - one.runs);
const tile = (count, words, filters) => el("a.card.tile", { href: listAddress(filters) }, el("b", {}, count.toLocaleString()), words);

function bar(share, tone, words, top) {
  const extent = (value) => `${(100 * value) / top}%`;
  return el(`div.share.${tone}`, {},
    el("div.track", { role: "img", "aria-label": `${share.value}%, from ${share.low} to ${share.high}` },
      el("i", { style: { width: extent(share.value) } }), el("s", { style: { left: extent(share.low), width: extent(share.high - share.low) } })),
    el("span", {}, `${share.value.toFixed(1)}% ${words}`));
}

function partRow({ kind, runs, difference }) {
  return el("li", {}, el("a", { href: listAddress({ kind }) }, kind), el("span.muted", {}, ` in ${runCount(runs)}`, difference && `, ${signed(difference.value)} points`));
}

function kindRow(kind, isOpen, top, byRuns) {
  const { difference: lead, parts } = kind;
  return el("li.kind", {},
    el("div", {}, el("a", { href: listAddress({ kind: parts.length > 1 ? kind.check : kind.kind }) }, kind.kind),
      el("div.muted", {}, `In ${runCount(kind.runs)}. `,
        lead && `${signed(lead.value)} points in failed runs (${signed(lead.low)} to ${signed(lead.high)})${kind.is_clear ? "" : ", which could be noise"}.`)),
    el("div", {}, lead ? [bar(kind.of_failed, "failure", `of failed (${kind.failed})`, top), bar(kind.of_succeeded, "success", `of successful (${kind.succeeded})`, top)] : bar(kind.share, "", "of runs", top)),
    el("details", { open: isOpen, "data-kind": kind.kind }, el("summary.muted", {}, parts.length > 1 ? `Examples, and its ${parts.length} kinds` : "Examples"),
      kind.examples.map((one) => el("p", {}, el("a", { href: runAddress(one.run, one.step) }, `${one.run}, step ${one.step}`), " ", badge(one.outcome), one.text)),
      parts.length > 1 && el("ul.parts", {}, (byRuns ? commonestFirst(parts) : parts).map(partRow))));
}

function kindsOf({ merged_kinds: ranked, ranked_by: rankedBy, ranking, notes }, opened) {
  if (!ranked.length) return el("p.muted", {}, "The checks found nothing. They read tool calls, their results and sums, and cannot tell whether a plain answer is right.");
  const byRuns = rankedBy === "failures" && addressQuery().get("sort") === "runs";
  const top = Math.max(1, ...ranked.flatMap((kind) => (kind.difference ? [kind.of_failed, kind.of_succeeded] : [kind.share]).map((share) => share.high)));
  const order = (title, href, isChosen) => el("a", { href, "aria-current": isChosen && "true" }, title);
  return [
    rankedBy === "failures" && el("nav.orders", { "aria-label": "Order" }, order("Most tied to failure", "#/", !byRuns), order("Commonest", "#/scan?sort=runs", byRuns)),
    el("p.muted", {}, byRuns ? "Ranked by how many runs have them. A common finding need not be a mistake." : ranking, " Ranges and lines are 95% intervals. ", notes.join(" ")),
    el("ol.card.timeline", {}, (byRuns ? commonestFirst(ranked) : ranked).map((kind, index) => kindRow(kind, opened?.includes(kind.kind) ?? index === 0, top, byRuns))),
  ];
}

export async function summaryPage() {
  const first = await api("scan");
  if (!first.total) return tracesPage();
  const address = location.hash.startsWith("#/scan") ? location.hash : "#/";
  const place = left?.address === address ? left : null;
  let [timer, isLeft, followed] = [null, false, -1];
  const links = () => [...node.querySelectorAll("a")];
  const node = el("section.overview", { onclick: ({ target }) => (followed = links().indexOf(target.closest("a"))) });

  function fill({ total, facets, scanning, summary, queued }) {
    if (isLeft) return;
    const counted = (name, words) => Object.entries(words).map(([value, title]) => facets[name][value] > 0 && tile(facets[name][value], title, { [name]: value }));
    node.replaceChildren(el("div", {},
      el("div.tiles", {}, tile(total, "runs", {}), counted("outcome", { failure: "failed", success: "succeeded" }),
        counted("audit", { missed: "missed by an auditor", "false alarm": "false alarms" }), counted("mark", { "auditors disagree": "where auditors disagree" }),
        queued > 0 && tile(queued, "to label, best first", { queue: true })),
      el("h2", {}, "What goes wrong"),
      scanning ? el("p.muted", { role: "status" }, `Scanned ${scanning.done.toLocaleString()} of ${total.toLocaleString()} runs. You can open them meanwhile.`) : kindsOf(summary, place?.opened)));
    if (scanning) timer = setTimeout(() => api("scan").then(fill, (error) => say(error.message)), 500);
  }

  fill(first);
  return {
    node,
    keys: { r: () => (location.hash = listAddress({})), l: () => (location.hash = listAddress({ queue: true })) },
    show() {
      document.title = "Forewarn";
      crumbs(first.traces ? el("a", { href: "#/traces" }, "Routed questions") : "");
      showKeys({ r: "runs", l: "to label" });
      if (!place) return;
      links()[place.followed]?.focus({ preventScroll: true });
      scrollTo(0, place.scroll);
    },
    leave() {
      isLeft = true;
      clearTimeout(timer);
      if (!node.isConnected) return;
      const rows = [...node.querySelectorAll("details")];
      left = { address, followed, scroll: scrollY, opened: rows.length ? rows.filter((row) => row.open).map((row) => row.dataset.kind) : null };
      Object.assign(cameFrom, { address, title: "Back to the scan" });
    },
  };
}
