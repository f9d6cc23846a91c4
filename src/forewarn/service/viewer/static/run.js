// One run: its risks, its timeline, and a panel for the selected step.
import { branchesOf } from "./branches.js";
import { api, badge, el, runAddress, say, showKeys } from "./page.js";
import { panelFor } from "./panel.js";
import { agentColours, attemptsOf, riskHeight, riskText, stepBody } from "./steps.js";

function chart({ key, run, risks, threshold, label, alarm }) {
  if (!risks.some((risk) => risk !== null)) return null;
  const bars = run.steps.map((_, index) => {
    const risk = risks[index] ?? null;
    const title = `Step ${index}: ${risk === null ? "no risk" : `risk ${riskText(risk)}`}`;
    const over = threshold === null ? alarm?.at === index : risk > threshold;
    return el(`a.bar.${over ? "over" : ""}.${label?.step === index ? "labelled" : ""}`, { href: runAddress(key, index), title, "aria-label": title, tabindex: -1 },
      risk !== null && el("i", { style: { height: `${riskHeight(risk, threshold)}%` } }),
      run.steps.length <= 40 && el("b", {}, index));
  });
  const line = threshold !== null && el("div.threshold", { style: { bottom: `${riskHeight(threshold, threshold)}%` } }, el("span", {}, `threshold ${riskText(threshold)}`));
  return el("figure", {}, el("figcaption", {}, "Risk at each step, in log-odds"), el(`div.bars.${run.steps.length > 120 ? "dense" : ""}`, {}, bars, line));
}

function findings({ key, label, alarm, audit }) {
  const link = (step) => el("a", { href: runAddress(key, step) }, `step ${step}`);
  const raised = alarm && [link(alarm.step), alarm.at !== null && alarm.at !== alarm.step && [", raised at ", link(alarm.at)]];
  return el("dl.findings", {},
    el("dt", {}, "Alarm"),
    el("dd", {}, raised ?? (audit ? "none" : "not audited"), " ", badge(audit), alarm?.reason && el("div.muted", {}, alarm.reason)),
    el("dt", {}, "Label"),
    el("dd", {}, label ? (label.step < 0 ? "safe" : link(label.step)) : "none", label?.labelled_by && el("span.muted", {}, ` by ${label.labelled_by}`),
      label?.reason && el("div.muted", {}, label.reason)));
}

function timeline(data, onSelect) {
  const { key, run, inputs, risks, threshold, label, alarm } = data;
  const colours = agentColours(run.steps, inputs);
  const attempts = Map.groupBy(data.attempts.filter((attempt) => attempt.outcome !== "pass" || attempt.retries), (attempt) => Math.min(attempt.position, run.steps.length));
  const rows = run.steps.map((step, index) => {
    const risk = risks[index] ?? null;
    const marks = [
      alarm?.step === index && badge("alarm"),
      label?.step === index && badge("decisive error", "label"),
      step.delivered === false && badge("not delivered"),
      step.verdict?.status === "unjudged" && badge("unjudged"),
    ];
    return el(`li.step.${inputs[index] ? "input" : ""}.${alarm?.step === index ? "alarmed" : ""}`,
      { tabindex: -1, style: { "--agent": colours.get(step.agent) ?? "var(--muted)" }, onclick: () => onSelect(index) },
      el("a.number", { href: runAddress(key, index), "aria-label": `Step ${index}`, tabindex: -1 }, index),
      el("div.agent", { title: step.agent }, step.agent),
      el("div.body", {}, attemptsOf(attempts.get(index) ?? []), stepBody(step, inputs[index]), marks.some(Boolean) && el("div.marks", {}, marks)),
      el(`div.risk.${threshold !== null && risk > threshold ? "over" : ""}`, {}, risk !== null && riskText(risk)));
  });
  const after = attempts.get(run.steps.length);
  return { rows, node: el("div.card", {}, el("ol.timeline", {}, rows), after && el("div.after", {}, attemptsOf(after))) };
}

export async function runPage(key, listAddress) {
  let data = await api(`run?key=${encodeURIComponent(key)}`);
  let rows = [];
  let selected = null;
  const panels = new Map();
  const node = el("section.run");
  const aside = el("aside.card");

  function select(index, reveal) {
    rows[selected]?.removeAttribute("aria-current");
    selected = rows[index] ? index : null;
    // A step keeps its panel, and with it whatever was typed there.
    if (!panels.has(selected)) panels.set(selected, panelFor(data, selected, refresh));
    aside.replaceChildren(panels.get(selected));
    if (selected === null) return;
    history.replaceState(null, "", runAddress(key, index));
    rows[index].setAttribute("aria-current", "step");
    if (!reveal) return;
    rows[index].focus({ preventScroll: true });
    rows[index].scrollIntoView({ block: reveal });
  }

  function draw() {
    const { run } = data;
    const steps = timeline(data, (index) => index !== selected && select(index));
    rows = steps.rows;
    const task = data.has_text ? stepBody({ content: run.task }, false) : el("div.muted", {}, "Only the prediction is open. Give the viewer the runs too, to see their text.");
    node.replaceChildren(
      el("div.column", {},
        el("div.card.summary", {},
          el("div.about", {}, el("div.marks", {}, badge(run.outcome), badge(run.domain), data.ended !== "finished" && badge(data.ended), el("span.muted", {}, `${run.steps.length.toLocaleString()} steps`)),
            el("div.task", {}, task), findings(data)),
          chart(data)),
        steps.node,
        branchesOf(data)),
      aside);
  }

  function refresh(changed, showBranches) {
    data = changed;
    panels.clear();
    draw();
    select(selected, "nearest");
    if (showBranches) node.querySelector(".branches")?.scrollIntoView({ block: "start" });
  }

  const move = (by) => select(Math.max(0, Math.min(rows.length - 1, selected === null ? 0 : selected + by)), "nearest");
  const focus = (name) => aside.querySelector(`[name=${name}]`)?.focus();
  draw();
  return {
    key,
    node,
    keys: {
      j: () => move(1), k: () => move(-1), ArrowDown: () => move(1), ArrowUp: () => move(-1),
      Home: () => move(-Infinity), End: () => select(rows.length - 1, "nearest"),
      a: () => data.alarm && select(data.alarm.step, "center"),
      Enter: () => rows[selected]?.querySelectorAll("details").forEach((details) => (details.open = !details.open)),
      e: () => focus("edit"), l: () => aside.querySelector("[name=reason]")?.select() ?? focus("reason"), Escape: () => (location.hash = listAddress),
    },
    show(step) {
      document.title = `${key} · Forewarn`;
      document.getElementById("crumbs").replaceChildren(el("a", { href: listAddress }, "Runs"), el("span", {}, key));
      showKeys({ "j k": "step", a: "alarm", Enter: "unfold", e: "edit", l: "label", Esc: "back" });
      select(step, "center");
      if (step !== null && selected === null) say(`There is no step ${step}: this run has ${rows.length} steps.`);
    },
  };
}
