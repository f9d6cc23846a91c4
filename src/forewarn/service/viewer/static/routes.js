// Routing traces: their list, and one with its images, cited boxes, rounds and decision.
import { lastAddress, listing } from "./listing.js";
import { api, badge, crumbs, el, showKeys } from "./page.js";

const RISK_TONES = { Low: "success", Medium: "alarm", High: "failure" };
const risk = (level) => badge(level, RISK_TONES[level]);
const words = (name) => name.replaceAll("_", " ");
const give = (value, error) => (error ? `${value} ± ${error}` : value);
const boxList = (numbers) => (numbers.length ? `${numbers.length > 1 ? "boxes" : "box"} ${numbers.join(", ")}` : "no box");

export const tracesPage = () => listing({
  route: "traces", prefix: "#/traces", noun: "questions", placeholder: "Search scenes, questions, answers and flags",
  columns: () => ["Scene", "Question", "Risk", "Round", "Expert", ""],
  cells: (row) => [
    el("a.id", { href: `#/trace/${row.key}` }, row.scene), row.question, risk(row.r_hat_k), row.t_s === 0 ? "no debate" : row.t_s ?? "unresolved", row.e_k,
    [row.status === "failed" && badge("failed", "failure"), row.review && badge("for review", "alarm")],
  ],
  controls: (_, query, change) => [el("label", {},
    el("input", { type: "checkbox", name: "review", checked: query.has("review"), onchange: (event) => change("review", event.target.checked) }), "For review")],
  onShow: () => crumbs("Routed questions"),
});

function camera(key, trace, name) {
  const own = trace.scene.boxes.filter((box) => (box.image ?? trace.scene.images[0].name) === name);
  const frame = el("div.frame");
  const share = (value, extent) => Math.min(100, Math.max(0, (100 * value) / extent));
  const image = el("img", {
    src: `api/image?${new URLSearchParams({ key, name })}`, alt: name,
    onerror: () => frame.replaceChildren(el("p.error", {}, "The image cannot be read. It belongs in the folder beside the traces.")),
    onload: () => frame.append(...own.map(({ number, corners: [left, top, right, bottom] }) => {
      const { naturalWidth: width, naturalHeight: height } = image;
      const inset = [share(top, height), 100 - share(right, width), 100 - share(bottom, height), share(left, width)];
      const style = { inset: inset.map((value) => `${value}%`).join(" ") };
      return el(`div.box.${trace.boxes.includes(number) ? "cited" : ""}`, { style }, el("b", {}, number));
    })),
  });
  frame.append(image);
  return el("figure", {}, trace.scene.images.length > 1 && el("figcaption", {}, name), frame);
}

function boxRow(box, cited) {
  const closing = box.distance !== null && box.speed > 0 && box.in_path !== false;
  const cells = [
    [box.number, " ", cited && badge("cited", "alarm")], box.label, box.distance !== null && `${give(box.distance, box.distance_error)} m`,
    box.speed !== null && `${give(box.speed, box.speed_error)} m/s`, box.in_path !== null && (box.in_path ? "yes" : "no"), closing && `${(Math.floor((10 * box.distance) / box.speed) / 10).toFixed(1)} s`,
  ];
  return el("tr", {}, cells.map((cell) => el("td", {}, cell)));
}

function round({ alpha, beta, ruling }, index) {
  const dropped = (said) => said.dropped.length > 0 && el("span.error", {}, ` Dropped: ${boxList(said.dropped)}.`);
  const side = (name, said) => [el("dt", {}, name),
    el("dd", {}, said.risk ? [risk(said.risk), `${boxList(said.boxes)}. `] : badge(said.status, "failure"), el("span.muted", {}, said.reason), dropped(said))];
  const ruled = ruling && [el("dt", {}, "Judge"), el("dd", {},
    risk(ruling.risk), badge(ruling.overruled ? "overruled" : ruling.status, ruling.status === "sufficient" ? "success" : ruling.status),
    ruling.boxes.length > 0 && `${boxList(ruling.boxes)}. `, el("span.muted", {}, ruling.reason), dropped(ruling))];
  return el("div.card.round", {}, el("h2", {}, `Round ${index + 1}`), el("dl.findings", {}, side("α", alpha), side("β", beta), ruled));
}

function decision(trace) {
  const costs = Object.entries(trace.costs).map(([part, cost]) => `${part} ${cost.tokens.toLocaleString()} tokens`);
  const facts = {
    Risk: trace.r_hat_k && [risk(trace.r_hat_k), `${trace.t_s ? `after round ${trace.t_s}` : trace.t_s === 0 ? "by the measurements" : "unresolved"}, ${boxList(trace.boxes)}`],
    Expert: trace.tries.map((one) => el("div", {}, one.expert, one.error && el("span.error", {}, ` failed: ${one.error}`))),
    Flags: [trace.review && badge("for review", "alarm"), trace.flags.map((flag) => badge(words(flag)))].flat().filter(Boolean),
    Cost: `${[...costs, `${trace.seconds.toFixed(1)} s`].join(", ")}${trace.debate_reused ? ". The debate was reused" : ""}`,
  };
  return el("div.card.round", {},
    el("p.task", {}, trace.question?.text ?? "No question"),
    trace.status === "answered" ? el("p.text.answer", {}, trace.answer) : el("p.error", {}, trace.error),
    el("dl.findings", {}, Object.entries(facts).filter(([, value]) => value?.length).map(([name, value]) => [el("dt", {}, name), el("dd", {}, value)])));
}

export async function tracePage(key) {
  const trace = await api(`trace?key=${key}`);
  const go = (by) => key + by >= 0 && key + by < trace.total && (location.hash = `#/trace/${key + by}`);
  const columns = ["Box", "Object", "Distance", "Closing speed", "In our path", "To collision"];
  return {
    node: el("section.trace", {},
      el("div.column", {},
        el("div.card.cameras", {}, trace.scene.images.map(({ name }) => camera(key, trace, name))),
        trace.scene.boxes.length > 0 && el("div.card", {}, el("table", {},
          el("thead", {}, el("tr", {}, columns.map((name) => el("th", {}, name)))),
          el("tbody", {}, trace.scene.boxes.map((box) => boxRow(box, trace.boxes.includes(box.number))))))),
      el("div.column", {}, decision(trace), trace.rounds.map(round))),
    keys: { j: () => go(1), k: () => go(-1), Escape: () => (location.hash = lastAddress("traces", "#/traces")) },
    show() {
      document.title = `${trace.scene.id} · Forewarn`;
      crumbs(el("a", { href: lastAddress("traces", "#/traces") }, "Routed questions"), el("span", {}, trace.scene.id));
      showKeys({ "j k": "question", Esc: "list" });
    },
  };
}
