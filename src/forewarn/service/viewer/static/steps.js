// One step's text, its risk and the gate's attempts.
import { badge, el } from "./page.js";
import { laidOut, marker } from "./text.js";

const UNMARKED = marker();
const LONG = 900;
const SHORT_OUTPUT = 140;
const HUES = [215, 160, 285, 35, 330, 190, 95, 255];

export function callText({ name, arguments: given }) {
  const listed = typeof given === "string" ? given : Object.entries(given ?? {}).map(([key, value]) => `${key}=${JSON.stringify(value)}`).join(", ");
  return `${name}(${listed})`;
}

export const stepText = (step) => [step.thought, step.content, ...(step.tool_calls ?? []).map(callText)].filter(Boolean).join(" ");

// The text is laid out only once it is opened, which keeps a long run quick.
export function folded(text, title, kind, mark) {
  const fill = () => node.open && node.children.length === 1 && node.append(el(`div.${kind}`, {}, whole(text, kind, mark)));
  const node = el("details", { ontoggle: fill, onunfold: () => ((node.open = true), fill()), "data-marked": mark.marks(text), "data-found": mark.finds(text) },
    el("summary", {}, title, el("span.more", {}, ` … ${text.length.toLocaleString()} characters`)));
  return node;
}

export const unfoldMarked = (node) => node.querySelectorAll("details[data-marked]").forEach((details) => details.dispatchEvent(new Event("unfold")));

const whole = (text, kind, mark) => (kind === "output" ? laidOut(text, mark) : mark(text));

function block(text, limit, kind, mark) {
  if (!text) return null;
  const isLong = text.length > limit + 20 || (kind === "output" && text.split("\n").length > 3);
  return isLong ? folded(text, el(`span.${kind}`, {}, mark(text.slice(0, limit))), kind, mark) : el(`div.${kind}`, {}, whole(text, kind, mark));
}

export function stepBody(step, isInput, mark = UNMARKED) {
  const isOutput = isInput && !["user", "human"].includes(step.agent);
  return [
    block(step.thought, SHORT_OUTPUT, "thought", mark),
    block(step.content, isOutput ? SHORT_OUTPUT : LONG, isOutput ? "output" : "text", mark),
    (step.tool_calls ?? []).map((call) => block(callText(call), LONG, "call", mark)),
  ];
}

export function agentColours(steps, inputs) {
  const names = [...new Set(steps.filter((_, index) => !inputs[index]).map((step) => step.agent))];
  return new Map(names.map((name, index) => [name, `hsl(${HUES[index % HUES.length]} 60% var(--agent-lightness))`]));
}

// On a log-odds scale, because a calibrated threshold is often above 0.999.
export function riskHeight(risk, threshold) {
  const odds = (value) => Math.log(Math.max(value, 1e-12) / Math.max(1 - value, 1e-12));
  const top = Math.max(6, odds(threshold ?? 0.5) + 3);
  return Math.max(2, Math.min(100, (100 * (odds(risk) + 8)) / (top + 8)));
}

function rounded(risk, more) {
  if (risk > 0.99) return risk === 1 ? "1" : risk.toFixed(Math.min(8, 2 - Math.floor(Math.log10(1 - risk))) + more);
  return risk.toPrecision(2 + more);
}

// Prints one auditor's risks and threshold. Those that would look equal to the threshold get the digits that tell them apart.
export function riskPrinter({ risks, threshold }) {
  const blurs = (risk, more) => threshold !== null && risk !== null && Math.sign(rounded(risk, more) - rounded(threshold, more)) !== Math.sign(risk - threshold);
  const near = new Set([threshold, ...risks.filter((risk) => blurs(risk, 0))]);
  let more = 0;
  while (more < 15 && [...near].some((risk) => blurs(risk, more))) more++;
  return (risk) => (near.has(risk) ? rounded(risk, more) : risk < 0.001 && (threshold ?? 1) >= 0.001 ? "<0.001" : rounded(risk, 0));
}

export function attemptsOf(attempts) {
  return attempts.map((attempt) => {
    const checks = [attempt.screen, ...(attempt.checks ?? [])].filter(Boolean);
    const noted = checks.filter((check) => check.status !== "clear");
    const cost = `${checks.length} checked, ${attempt.calls ?? 0} calls${attempt.restart ? `, after restart ${attempt.restart}` : ""}`;
    return el("div.attempt", {},
      el("div", {}, badge(attempt.outcome), ` Gate, draft ${attempt.retries + 1} by ${attempt.step?.agent} `, el("span.muted", {}, cost)),
      !attempt.delivered && el("div.draft", {}, stepBody(attempt.step ?? {}, false)),
      noted.map((check) => el("div.muted", {}, `${check.indicator}${check.status === "flagged" ? "" : " (unjudged)"}: ${check.rationale ?? ""}`)));
  });
}
