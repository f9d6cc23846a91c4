// What a person can do with the selected step: label it, or edit it and replay.
import { nextToLabel } from "./list.js";
import { api, el, say } from "./page.js";

// What was typed, by run, step and field. It outlives replaying and leaving the run.
const drafts = new Map();
const draftName = (data, index, label, number = 0) => JSON.stringify([data.key, index, label, number]);

function drafted(data, index, field, number) {
  const name = draftName(data, index, field.ariaLabel, number);
  if (drafts.has(name)) field.value = drafts.get(name);
  field.addEventListener("input", () => drafts.set(name, field.value));
  return field;
}

// A failure is shown beside the form, or above the page if the form has gone.
function sender(path, data, status) {
  return async (event, body, waiting) => {
    event.preventDefault();
    const fields = status.closest("fieldset");
    status.classList.remove("error");
    status.textContent = waiting;
    fields.disabled = true;
    try {
      const changed = await api(path, { key: data.key, ...body() });
      // A reason belongs to the label that it was saved with, and must not pass to the next.
      if (path === "label") drafts.delete(draftName(data, null, "Reason"));
      document.dispatchEvent(new CustomEvent("run-changed", { detail: { data: changed, isReplay: path === "replay" } }));
    } catch (error) {
      status.classList.add("error");
      status.textContent = error.message;
      if (!status.isConnected) say(`${data.key}: ${error.message}`);
    }
    fields.disabled = false;
  };
}

function labelForm(data, index) {
  const corrected = data.marks.includes("corrected");
  const status = el("p.muted", { role: "status" }, corrected && `Saved in ${data.corrections_file}`);
  const known = data.label?.step === (index ?? -1) ? data.label.reason : "";
  const reason = drafted(data, null, el("input", { name: "reason", "aria-label": "Reason", placeholder: "Your reason", value: known }));
  const send = sender("label", data, status);
  // Unless a reason was typed, a label that is confirmed keeps its own, and any other has none.
  const typed = (step) => (reason.value !== known ? reason.value : step === data.label?.step ? data.label.reason : "");
  const save = (step) => (event) => send(event, () => ({ step, reason: typed(step) }), "Saving…");
  return el("form", { onsubmit: index === null ? (event) => event.preventDefault() : save(index) }, el("fieldset", {}, el("legend", {}, "Correct the label"),
    reason,
    data.inputs[index] && el("p.error", {}, "No agent wrote this step, so an auditor cannot raise an alarm at it. Label the step that led to it."),
    el("div.buttons", {},
      index !== null && el("button", {}, "This is the error"),
      el("button", { type: "button", onclick: save(-1) }, "Run is safe"),
      corrected && el("button", { type: "button", onclick: save(null) }, "Undo")),
    status,
    el("div.buttons", {}, el("button", { type: "button", name: "next", onclick: () => nextToLabel(data.key).catch((error) => say(error.message)) }, "Next to label ›"))));
}

function replayLabelForm(data) {
  const status = el("p.muted", { role: "status" }, `A replay labelled step ${data.replay_label.step}, in ${data.labels_file}. That file is training data.`);
  const send = sender("unlabel", data, status);
  return el("form", { onsubmit: (event) => send(event, () => ({}), "Saving…") },
    el("fieldset", {}, el("legend", {}, "The replay's label"), status, el("div.buttons", {}, el("button", {}, "Take it back"))));
}

function editForm(data, index) {
  const step = data.run.steps[index];
  const status = el("p.muted", { role: "status" }, data.cannot_replay);
  const box = (label, text, number) => drafted(data, index, el("textarea", { name: "edit", "aria-label": label, rows: Math.min(10, 2 + text.split("\n").length + Math.floor(text.length / 40)) }, text), number);
  const content = (step.content || !step.tool_calls.length) && box("Message", step.content);
  const calls = step.tool_calls.map((call, number) => box(`Arguments of ${call.name}`, JSON.stringify(call.arguments, null, 1), number));
  const instruction = box("Instruction", "");
  const views = { replace: [content, calls.map((node) => el("label.muted", {}, node.ariaLabel, node))], instruction, redo: [] };
  const kind = drafted(data, index, el("select", { "aria-label": "Kind of edit", onchange: () => fields.replaceChildren(el("div", {}, views[kind.value])) },
    el("option", { value: "replace" }, "Replace its message"),
    el("option", { value: "instruction" }, "Redo it with an instruction"),
    el("option", { value: "redo" }, "Redo it")));
  const fields = el("div", {}, views[kind.value]);

  function argumentsOf(call, place) {
    try {
      return { ...call, arguments: JSON.parse(calls[place].value) };
    } catch (error) {
      throw new Error(`The arguments of ${call.name} are not JSON: ${error.message}`);
    }
  }

  function edit() {
    if (kind.value === "instruction" && !instruction.value.trim()) throw new Error("Write an instruction, or choose “Redo it”.");
    const message = kind.value === "replace" ? { agent: step.agent, content: content ? content.value : "", tool_call_id: step.tool_call_id, tool_calls: step.tool_calls.map(argumentsOf) } : null;
    return { edit: { step: index, kind: kind.value, message, instruction: kind.value === "instruction" ? instruction.value : "" } };
  }

  const send = sender("replay", data, status);
  return el("form", { onsubmit: (event) => send(event, edit, "Replaying, with and without the edit…") },
    el("fieldset", { disabled: Boolean(data.cannot_replay) }, el("legend", {}, "Edit and replay"),
      !data.cannot_replay && [kind, fields, el("div.buttons", {}, el("button.primary", {}, "Replay from here"))], status));
}

export function panelFor(data, index) {
  const title = index === null ? "No step is selected" : `Step ${index} by ${data.run.steps[index].agent}`;
  return el("div", {}, el("h2", {}, title),
    index === null && el("p.muted", {}, "Pick one to label it, or to edit it and replay."),
    index !== null && data.has_text && editForm(data, index),
    data.labels_file && replayLabelForm(data),
    data.has_text && labelForm(data, index));
}
