// The head of a run's page: each auditor's alarm and risks, and the label.
import { badge, el, runAddress } from "./page.js";
import { riskHeight, riskPrinter } from "./steps.js";

const MOST_LISTED = 12;
const link = (key, step) => el("a", { href: runAddress(key, step) }, `step ${step}`);
const reason = (whose, text) => el("div.reason", {}, el("span.muted", {}, `${whose} reason: `), text);

function chart({ key, run, label }, { risks, threshold, alarm }) {
  if (!risks.some((risk) => risk !== null)) return null;
  const riskText = riskPrinter({ risks, threshold });
  const bars = run.steps.map((_, index) => {
    const risk = risks[index] ?? null;
    const title = `Step ${index}: ${risk === null ? "no risk" : `risk ${riskText(risk)}`}`;
    const over = threshold === null ? alarm?.at === index : risk > threshold;
    return el(`a.bar.${over ? "over" : ""}.${label?.step === index ? "labelled" : ""}`, { href: runAddress(key, index), title, "aria-label": title, tabindex: -1 },
      risk !== null && el("i", { style: { height: `${riskHeight(risk, threshold)}%` } }),
      run.steps.length <= 60 && (run.steps.length <= 20 || index % 5 === 0) && el("b", {}, index));
  });
  const line = threshold !== null && el("div.threshold", { style: { bottom: `${riskHeight(threshold, threshold)}%` } }, el("span", {}, `threshold ${riskText(threshold)}`));
  return el("figure", {}, el("figcaption", {}, "Risk at each step, in log-odds"), el(`div.bars.${run.steps.length > 120 ? "dense" : ""}`, {}, bars, line));
}

// The steps that one auditor suspects and another, which judged them too, does not.
export function disputedSteps({ run, audits }) {
  function suspects({ risks, threshold, alarm }, index) {
    if (alarm?.step === index) return true;
    if (threshold !== null && (risks[index] ?? null) !== null) return risks[index] > threshold;
    return alarm && index >= (alarm.at ?? alarm.step) ? null : false;
  }
  return [...run.steps.keys()].filter((index) => [true, false].every((view) => audits.some((audit) => suspects(audit, index) === view)));
}

export function auditsOf(data, disputed) {
  const listed = disputed.slice(0, MOST_LISTED).map((step, place) => [place > 0 && ", ", link(data.key, step)]);
  const dispute = disputed.length > 0 && el("p.dispute", {}, "The auditors disagree at ", listed, disputed.length > MOST_LISTED && ` and ${disputed.length - MOST_LISTED} more`, ".");
  return data.audits.length > 0 && el("div.audits", {}, data.audits.map((audit) => {
    const { name, alarm, standing } = audit;
    const raised = alarm && ["Alarm at ", link(data.key, alarm.step), alarm.at !== null && alarm.at !== alarm.step && [", raised at ", link(data.key, alarm.at)]];
    return el("div.audit", {},
      el("div.about", {}, data.audits.length > 1 && el("h2", {}, name), raised ?? "No alarm", " ", badge(standing),
        alarm && (alarm.reason ? reason("Auditor's", alarm.reason) : el("div.muted", {}, "The auditor's reason was not recorded. Audit with --reasons to get one."))),
      chart(data, audit));
  }), dispute);
}

export function labelOf({ key, label, conflict, audits }) {
  return el("dl.findings", {},
    el("dt", {}, "Label"),
    el("dd", {}, label ? (label.step < 0 ? "safe" : link(key, label.step)) : "none", label?.labelled_by && el("span.muted", {}, ` by ${label.labelled_by}`),
      label?.reason && reason("Label's", label.reason), conflict && el("div.error", {}, badge("conflict"), conflict)),
    !audits.length && [el("dt", {}, "Alarm"), el("dd", {}, "not audited")]);
}

export function suspectsOf(key, suspects) {
  return suspects.length > 0 && el("dl.findings.suspects", {}, el("dt", {}, "Suspects"),
    el("dd", {}, suspects.map(({ step, reason: why }) => el("div", {}, link(key, step), el("span.muted", {}, ` ${why}`)))));
}
