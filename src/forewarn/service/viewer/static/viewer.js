// Addresses: #/?q=…&domain=… for the list, #/run/KEY for a run, and #/run/KEY/STEP for one of its steps.
// Routing traces are at #/traces?q=… and #/trace/NUMBER.
import { listPage } from "./list.js";
import { runPage } from "./run.js";
import { tracePage, tracesPage } from "./routes.js";
import { say } from "./page.js";

const main = document.querySelector("main");
let current = null;
let listAddress = "#/";
let visits = 0;

async function open() {
  const visit = ++visits;
  const [, key, step] = location.hash.match(/^#\/run\/([^/]+)(?:\/(\d+))?$/) ?? [];
  say("");
  try {
    const [routed, trace] = location.hash.match(/^#\/trace(?:s|\/(\d+)$)/) ?? [];
    if (!key && !routed) listAddress = location.hash || "#/";
    if (!key || current?.key !== decodeURIComponent(key)) {
      let page;
      if (routed) page = await (trace ? tracePage(Number(trace)) : tracesPage());
      else page = await (key ? runPage(decodeURIComponent(key), listAddress) : listPage((address) => (listAddress = address)));
      if (visit !== visits) return;
      current = page;
      main.replaceChildren(page.node);
      window.scrollTo(0, 0);
    }
    current.show(step === undefined ? null : Number(step));
  } catch (error) {
    say(error.message);
  }
}

document.addEventListener("keydown", (event) => {
  if (event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.target.matches("input, textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  if (event.key === "Enter" && event.target.matches("a, button, summary")) return;
  const action = current?.keys[event.key];
  if (action) {
    event.preventDefault();
    action();
  }
});
window.addEventListener("hashchange", open);
open();
