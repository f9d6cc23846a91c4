// Addresses: #/ or #/scan?sort=runs for the summary, #/?q=…&domain=… for the list, #/run/KEY for a run, and #/run/KEY/STEP?q=… for a step.
// Routing traces are at #/traces?q=… and #/trace/NUMBER.
import { listPage } from "./list.js";
import { runPage } from "./run.js";
import { tracePage, tracesPage } from "./routes.js";
import { summaryPage } from "./summary.js";
import { addressQuery, crumbs, el, say, showKeys } from "./page.js";

const main = document.querySelector("main");
let current = null;
let visits = 0;

function pageAt(path, key) {
  const [routed, trace] = path.match(/^#\/trace(?:s|\/(\d+))$/) ?? [];
  if (routed) return trace ? tracePage(Number(trace)) : tracesPage();
  if (key) return runPage(key);
  if (path === "#/scan") return summaryPage();
  if (!["", "#", "#/"].includes(path)) throw new Error("There is no page at this address.");
  return location.hash.includes("?") ? listPage() : summaryPage();
}

async function open() {
  const visit = ++visits;
  const [path] = location.hash.split("?");
  say("");
  try {
    const [, spelt, step] = path.match(/^#\/run\/([^/]+)(?:\/(\d+))?$/) ?? [];
    const key = spelt && decodeURIComponent(spelt);
    const terms = addressQuery().getAll("q");
    if (!key || current?.key !== key || (terms.length && String(terms) !== String(current.terms))) {
      // At once, so that a late reply for the page that is being left cannot touch the address.
      current?.leave?.();
      current = null;
      const page = await pageAt(path, key);
      if (visit !== visits) return page.leave?.();
      current = page;
      main.replaceChildren(page.node);
      window.scrollTo(0, 0);
    }
    current.show(step === undefined ? null : Number(step));
  } catch (error) {
    if (visit !== visits) return;
    current = null;
    main.replaceChildren(el("p", {}, el("a", { href: "#/?" }, "Show all runs")));
    document.title = "Forewarn";
    crumbs();
    showKeys({});
    say(error.message);
  }
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key !== "Escape") return;
    // A search field would empty itself, unseen by the list.
    event.preventDefault();
    return event.target.blur();
  }
  if (event.key === "Enter" && event.target.matches("a, button, summary")) return;
  const action = current?.keys[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
// A replay may end on another page, or on a later visit to its own.
document.addEventListener("run-changed", ({ detail }) => current?.key === detail.data.key && current.refresh(detail));
window.addEventListener("hashchange", open);
history.scrollRestoration = "manual";
open();
