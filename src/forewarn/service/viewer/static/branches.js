// The debugger's experiments, each with the original and a replay side by side.
import { badge, el, runAddress } from "./page.js";
import { stepBody, stepText } from "./steps.js";

const KINDS = { redo: "redone", replace: "replaced", plan: "with a new plan", instruction: "with an instruction" };

function comparison(data, edit, branch, title, isEdited) {
  const [start, isStopped] = [edit.step, branch.outcome === "stopped"];
  // A stopped replay says nothing of the steps that it did not reach.
  const steps = isStopped && isEdited && edit.message && !branch.steps.length ? [edit.message] : branch.steps;
  const original = data.run.steps.slice(start);
  const tools = new Set([...data.run.steps, ...branch.steps].flatMap((step) => step.tool_calls.map((call) => call.name)));
  const cell = (step, change) => el(`td.${step ? change : ""}`, {},
    step && [el("div.agent", {}, step.agent), stepBody(step, Boolean(step.tool_call_id) || tools.has(step.agent))]);
  const rows = Array.from({ length: Math.max(original.length, steps.length) }, (_, offset) => {
    const [before, after] = [original[offset], steps[offset]];
    const same = before && after && stepText(before) === stepText(after);
    const isUnplayed = isStopped && offset >= branch.steps.length;
    const changed = cell(after, same ? "same" : "added");
    if (isUnplayed && offset === branch.steps.length) changed.append(el("div.muted", {}, `Not played: the replay stopped because ${branch.cause}.`));
    return el("tr", {}, el("th", {}, start + offset), cell(before, same || isUnplayed ? "same" : "removed"), changed);
  });
  return el("div", {},
    el("table.comparison", {}, el("thead", {}, el("tr", {}, el("th"), el("th", {}, "Original ", badge(data.run.outcome ?? data.outcome)), el("th", {}, `${title} `, badge(branch.outcome)))), el("tbody", {}, rows)),
    isStopped && branch.steps.length >= rows.length && el("p.muted", {}, `It stopped because ${branch.cause}.`));
}

function experimentCard(data, hypothesis, experiment, isOpen) {
  const { edit, branches, controls, unaided, verdict, confirmed, conclusion } = experiment;
  const shown = el("div");
  const buttons = [];
  function picker(name, own) {
    return own.length > 0 && el("div.picker", {}, el("span.muted", {}, name), own.map((branch, number) => {
      const title = `${name} ${number + 1}`;
      const button = el(`button.${branch.outcome}`, { "aria-label": `${title}: ${branch.outcome}`, title: `${title}: ${branch.outcome}`, onclick() {
        buttons.forEach((other) => other.setAttribute("aria-pressed", other === button));
        shown.replaceChildren(comparison(data, edit, branch, title, own === branches));
      } }, { success: "✓", failure: "✕", stopped: "–" }[branch.outcome]);
      buttons.push(button);
      return button;
    }));
  }
  const pickers = el("div.pickers", {}, picker("Replay", branches), picker("Control", controls), picker("Asked again", unaided));
  const first = () => shown.firstChild || buttons[Math.max(0, branches.findIndex((branch) => branch.outcome === "success"))]?.click();
  const text = edit.message ? stepText(edit.message) : edit.instruction;
  if (isOpen) first();
  return el("details.card.experiment", { open: isOpen, ontoggle: first },
    el("summary", {}, el("a", { href: runAddress(data.key, edit.step) }, `Step ${edit.step}`), ` ${KINDS[edit.kind] ?? edit.kind} `,
      badge(verdict ?? "unverified"), confirmed && badge("beats the control", "verified"), verdict && el("span.muted", {}, ` ${conclusion}`)),
    hypothesis.reason && el("p", {}, `Hypothesis: ${hypothesis.reason}`),
    text && !branches.length && el("p.text", {}, `Suggested: ${text}`),
    edit.instruction && branches.length > 0 && el("p.text", {}, `Instruction: ${text}`),
    pickers, shown);
}

export function branchesOf(data) {
  if (!data.investigations.length) return null;
  const latestFirst = data.investigations.toReversed();
  const all = latestFirst.flatMap((found) => found.hypotheses
    .flatMap((hypothesis) => hypothesis.experiments.map((experiment) => [hypothesis, experiment]))
    .toSorted(([, one], [, other]) => other.confirmed - one.confirmed || one.edit.step - other.edit.step));
  const [{ trials, notes }] = latestFirst;
  return el("section.branches", {}, el("h2", {}, "Branches"),
    [trials.length > 1 && `Trials begin at steps ${trials.join(", ")}.`, ...notes].map((note) => note && el("p.muted", {}, note)),
    all.map(([hypothesis, experiment], place) => experimentCard(data, hypothesis, experiment, place === 0)));
}
