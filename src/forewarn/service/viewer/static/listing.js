// What the lists share. Searching and paging happen on the server, so a page never holds more than a hundred rows.
import { addressQuery, api, cameFrom, el, say, showKeys } from "./page.js";

// Where each list was left, by its route.
const places = new Map();

export const lastAddress = (route, otherwise) => places.get(route)?.address ?? otherwise;

export async function listing({ route, prefix, noun, placeholder, columns, cells, controls, onShow }) {
  const query = addressQuery();
  const head = el("tr");
  const body = el("tbody");
  const extras = el("div.filters");
  const count = el("span.muted", { role: "status" });
  let [page, requests, isLeft, timer] = [0, 0, false, null];
  let [address, chosen] = [location.hash, null];
  const links = () => [...body.querySelectorAll("a.id")];

  function fill(found) {
    const { rows, matching, total, page_size: size, scanning } = found;
    const focused = document.activeElement;
    page = found.page;
    head.replaceChildren(...columns(found, query).map((name) => el("th", {}, name)));
    body.replaceChildren(...rows.map((row) => el("tr", { "data-key": row.key }, cells(row, found, query).map((cell) => el("td", {}, cell)))));
    extras.replaceChildren(...controls(found, query, change).filter(Boolean));
    if (!focused.isConnected) (extras.querySelector(`[name="${focused.name}"]`) ?? chosenLink())?.focus({ preventScroll: true });
    const span = `${(page * size + 1).toLocaleString()} to ${(page * size + rows.length).toLocaleString()} of `;
    count.textContent = rows.length ? `${span}${matching.toLocaleString()} ${noun}` : `None of the ${total.toLocaleString()} ${noun} matches`;
    if (scanning) count.textContent += ` so far, with ${scanning.done.toLocaleString()} scanned`;
    if (scanning) timer = setTimeout(load, 1500);
    earlier.disabled = page === 0;
    later.disabled = (page + 1) * size >= matching;
  }

  async function load() {
    const request = ++requests;
    clearTimeout(timer);
    const found = await api(`${route}?${query}`).catch((error) => say(error.message));
    if (found && request === requests && !isLeft) fill(found);
  }

  function change(name, value) {
    query.delete("page");
    if (value) query.set(name, value);
    else query.delete(name);
    history.replaceState(null, "", (address = `${prefix}?${query}`));
    load();
  }

  function move(by) {
    const all = links();
    all[Math.max(0, Math.min(all.length - 1, all.indexOf(document.activeElement) + by))]?.focus();
  }

  const chosenLink = () => links().find((link) => link.closest("tr").dataset.key === chosen?.key) ?? links()[chosen?.index];
  const choose = ({ target }) => (chosen = target.closest("tr") && { key: target.closest("tr").dataset.key, index: target.closest("tr").sectionRowIndex });
  body.addEventListener("focusin", choose);
  body.addEventListener("click", choose);
  const search = el("input", {
    type: "search", placeholder, "aria-label": "Search", value: query.get("q"),
    oninput: () => change("q", search.value),
    onkeydown: (event) => ["Enter", "ArrowDown"].includes(event.key) && (event.preventDefault(), event.stopPropagation(), move(1)),
  });
  const earlier = el("button", { "aria-label": "Previous page", onclick: () => change("page", page - 1) }, "‹");
  const later = el("button", { "aria-label": "Next page", onclick: () => change("page", page + 1) }, "›");
  const first = await api(`${route}?${query}`);
  fill(first);
  const node = el("section.list", {},
    el("div.toolbar", {}, search, extras, el("div.paging", {}, count, earlier, later)),
    el("div.card", {}, el("table", {}, el("thead", {}, head), body)));

  return {
    node,
    total: first.total,
    keys: { "/": () => search.focus(), j: () => move(1), k: () => move(-1), ArrowDown: () => move(1), ArrowUp: () => move(-1), n: () => later.click(), p: () => earlier.click() },
    show() {
      document.title = "Forewarn";
      showKeys({ "/": "search", "j k": "move", Enter: "open", "n p": "page" });
      onShow(first, query);
      const left = places.get(route);
      if (left?.address !== address) return;
      chosen = left.chosen;
      chosenLink()?.focus({ preventScroll: true });
      window.scrollTo(0, left.scroll);
    },
    leave() {
      isLeft = true;
      clearTimeout(timer);
      if (node.isConnected) places.set(route, { address, chosen, scroll: window.scrollY });
      if (node.isConnected) Object.assign(cameFrom, { address, title: "Back to the list" });
    },
  };
}
