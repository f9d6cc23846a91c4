// One run: its timeline, and a panel for the selected step.
import { branchesOf } from "./branches.js";
import { addressQuery, api, badge, cameFrom, crumbs, el, runAddress, say, showKeys } from "./page.js";
import { panelFor } from "./panel.js";
import { agentColours, attemptsOf, folded, riskPrinter, stepBody, stepText, unfoldMarked } from "./steps.js";
import { marker } from "./text.js";
import { auditsOf, disputedSteps, labelOf, suspectsOf } from "./verdicts.js";

const NARROW = matchMedia("(max-width: 900px)");
const BRIEFING = { system: ["System prompt", "text"], tools: ["Tools", "output"] };

// The room that the header and the margin under it take, as `scroll-padding` has it.
const PADDING = 88;

// A step that is too tall for the screen shows its top. A match in it comes before that.
function scrollToStep(row, block, match) {
  row.scrollIntoView({ block: row.offsetHeight > innerHeight - PADDING ? "start" : block });
  if (match?.getBoundingClientRect().bottom > innerHeight) match.scrollIntoView({ block: "center" });
}

// Makes a change to the page without moving the row on the screen.
function holding(row, change) {
  const before = row?.getBoundingClientRect().top;
  change();
  if (row?.isConnected) scrollBy(0, row.getBoundingClientRect().top - before);
}

const firstMatch = (node) => [...node.querySelectorAll("mark.found")].find((mark) => mark.checkVisibility());

function timeline(data, mark, disputed, onSelect) {
  const { key, run, inputs, audits, label } = data;
  const colours = agentColours(run.steps, inputs);
  const attempts = Map.groupBy(data.attempts.filter((attempt) => attempt.outcome !== "pass" || attempt.retries), (attempt) => Math.min(attempt.position, run.steps.length));
  const printers = audits.map(riskPrinter);
  const rows = run.steps.map((step, index) => {
    const alarmed = audits.filter(({ alarm }) => alarm?.step === index);
    const marks = [
      ...alarmed.map(({ name }) => badge(audits.length > 1 ? `alarm: ${name}` : "alarm", "alarm")),
      label?.step === index && badge("decisive error", "label"),
      disputed.includes(index) && badge("auditors disagree"),
      step.delivered === false && badge("not delivered"),
      step.verdict?.status === "unjudged" && badge("unjudged"),
    ];
    return el(`li.step.${inputs[index] ? "input" : ""}.${alarmed.length ? "alarmed" : ""}`,
      { tabindex: -1, style: { "--agent": colours.get(step.agent) ?? "var(--muted)" }, onclick: () => onSelect(index) },
      el("a.number", { href: runAddress(key, index), "aria-label": `Step ${index}`, tabindex: -1 }, index),
      el("div.agent", {}, mark(step.agent).map((part) => (part.split ? part.split(/(?<=[._])/).map((piece) => [piece, el("wbr")]) : part))),
      el("div.body", {}, attemptsOf(attempts.get(index) ?? []), stepBody(step, inputs[index], mark), marks.some(Boolean) && el("div.marks", {}, marks)),
      el("div.risks", {}, audits.map(({ name, risks, threshold }, place) => {
        const risk = risks[index] ?? null;
        return risk !== null && el(`div.risk.${threshold !== null && risk > threshold ? "over" : ""}`, { title: name },
          audits.length > 1 && el("span.name", {}, name), printers[place](risk));
      })));
  });
  const after = attempts.get(run.steps.length);
  return { rows, node: el("div.card", {}, el("ol.timeline", {}, rows), after && el("div.after", {}, attemptsOf(after))) };
}

export async function runPage(key) {
  const terms = addressQuery().getAll("q").filter(Boolean);
  const named = `key=${encodeURIComponent(key)}`;
  let data = await api(`run?${named}`);
  let [rows, matches, selected, head, checked, isLeft] = [[], [], null, null, null, false];
  let revealAgain = null;
  const disputed = disputedSteps(data);
  const node = el("section.run", { onclick({ target }) {
    // A link to the address that is already open changes nothing, so the browser tells nobody.
    if (target.closest("a:not(.number)")?.hash === location.hash) select(selected, "center");
  } });
  const aside = el("aside.card");

  // On a narrow screen the panel stands under the step that it acts on.
  function placePanel() {
    if (!NARROW.matches) node.append(aside);
    else if (selected === null) head.after(aside);
    else rows[selected].append(aside);
  }

  function select(index, reveal) {
    rows[selected]?.removeAttribute("aria-current");
    selected = rows[index] ? index : null;
    aside.replaceChildren(panelFor(data, selected));
    placePanel();
    if (selected === null) return;
    history.replaceState(null, "", runAddress(key, index, terms));
    rows[index].setAttribute("aria-current", "step");
    if (!reveal) return;
    if (matches.includes(index)) unfoldMarked(rows[index]);
    rows[index].focus({ preventScroll: true });
    const scroll = () => scrollToStep(rows[index], reveal, firstMatch(rows[index]));
    scroll();
    const at = scrollY;
    revealAgain = () => selected === index && scrollY === at && scroll;
  }

  function showFindings() {
    if (!checked) return;
    for (const { step, text } of checked.findings) rows[step].querySelector(".body").append(el("div.finding", {}, `Check: ${text}`));
    if (!data.label && data.outcome === "failure") head.firstChild.append(suspectsOf(key, checked.suspects) || "");
  }

  // They push the steps down. A step that was scrolled to stays in view, and a reader who has moved on stays there.
  function addLateFindings(found) {
    checked = found;
    if (isLeft) return;
    const scroll = revealAgain?.();
    holding(scrollY > 0 ? rows.find((row) => row.getBoundingClientRect().bottom > PADDING) : null, showFindings);
    if (scroll) scroll();
  }

  // With no step to open at, the task comes before the system prompt and the tools.
  function revealMatchOutsideSteps() {
    const part = [...node.querySelectorAll(".task, .briefing")].find((one) => one.querySelector("mark.found, [data-found]"));
    if (!part) return;
    unfoldMarked(part);
    firstMatch(part)?.scrollIntoView({ block: "center" });
  }

  function draw() {
    const { run, briefing } = data;
    const mark = marker(terms, data.audits.flatMap(({ cited }) => cited));
    const steps = timeline(data, mark, disputed, (index) => index !== selected && holding(rows[index], () => select(index)));
    rows = steps.rows;
    matches = terms.length ? run.steps.flatMap((step, index) => (mark.finds(`${step.agent} ${stepText(step)}`) ? [index] : [])) : [];
    const task = data.has_text ? stepBody({ content: run.task }, false, mark) : el("div.muted", {}, "Only the prediction is open. Give the viewer the runs too, to see their text.");
    head = el("div.card.summary", {},
      el("div.about", {}, el("div.marks", {}, badge(data.outcome), badge(run.domain), data.ended !== "finished" && badge(data.ended), el("span.muted", {}, `${run.steps.length.toLocaleString()} steps`)),
        el("div.task", {}, task), labelOf(data)),
      auditsOf(data, disputed));
    const told = Object.entries(briefing).map(([name, text]) => folded(text, el("b", {}, BRIEFING[name][0]), BRIEFING[name][1], mark));
    node.replaceChildren(el("div.column", {}, head, told.length > 0 && el("div.card.briefing", {}, told), steps.node, branchesOf(data)));
    showFindings();
  }

  const move = (by) => select(Math.max(0, Math.min(rows.length - 1, selected === null ? 0 : selected + by)), "nearest");
  const jump = (index) => index !== undefined && select(index, "center");
  const jumpOn = (steps) => jump(steps.find((index) => index > (selected ?? -1)) ?? steps[0]);
  const focus = (name) => aside.querySelector(`[name=${name}]`)?.focus();
  draw();
  NARROW.addEventListener("change", placePanel);
  // Apart, since the checks take a while on a long run.
  api(`findings?${named}`).then(addLateFindings, (error) => isLeft || say(error.message));
  return {
    key,
    terms,
    node,
    keys: {
      j: () => move(1), k: () => move(-1), ArrowDown: () => move(1), ArrowUp: () => move(-1),
      Home: () => move(-Infinity), End: () => select(rows.length - 1, "nearest"),
      a: () => jumpOn(data.audits.flatMap(({ alarm }) => (alarm ? [alarm.step] : [])).toSorted((one, other) => one - other)),
      d: () => jumpOn(disputed),
      n: () => jumpOn(matches),
      p: () => jump(matches.findLast((index) => index < selected) ?? matches.at(-1)),
      Enter: () => rows[selected]?.querySelectorAll("details").forEach((details) => (details.open = !details.open)),
      e: () => focus("edit"), l: () => aside.querySelector("[name=reason]")?.select() ?? focus("reason"), Escape: () => (location.hash = cameFrom.address),
      t: () => aside.querySelector("[name=next]")?.click(),
    },
    show(step) {
      document.title = `${key} · Forewarn`;
      crumbs(el("a", { href: cameFrom.address }, cameFrom.title), el("span", {}, key));
      showKeys({ "j k": "step", a: "alarm", ...(disputed.length && { d: "disagreement" }), ...(terms.length && { "n p": "match" }), Enter: "unfold", e: "edit", l: "label", t: "next to label", Esc: "back" });
      select(step, "center");
      if (step === null) revealMatchOutsideSteps();
      if (step !== null && selected === null) say(`There is no step ${step}: this run has ${rows.length} steps.`);
    },
    refresh({ data: changed, isReplay }) {
      const typing = aside.contains(document.activeElement) && document.activeElement.closest("fieldset:enabled :is(input, textarea)");
      data = changed;
      draw();
      select(selected, typing ? undefined : "nearest");
      if (typing) aside.querySelector(`[aria-label="${CSS.escape(typing.ariaLabel)}"]`)?.focus();
      else if (isReplay) node.querySelector(".branches")?.scrollIntoView({ block: "start" });
    },
    leave() {
      isLeft = true;
      NARROW.removeEventListener("change", placePanel);
    },
  };
}
