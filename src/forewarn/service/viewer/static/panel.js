// What a person can do with the selected step: label it, or edit it and replay.
import { api, el } from "./page.js";

// A failure is shown beside the form, and what was typed stays in it.
function sender(path, data, refresh, status) {
  return async (event, body, waiting) => {
    event.preventDefault();
    const fields = status.closest("fieldset");
    status.classList.remove("error");
    status.textContent = waiting;
    fields.disabled = true;
    try {
      refresh(await api(path, { key: data.key, ...body() }), path === "replay");
    } catch (error) {
      status.classList.add("error");
      status.textContent = error.message;
    }
    fields.disabled = false;
  };
}

function labelForm(data, index, refresh) {
  const corrected = data.marks.includes("corrected");
  const status = el("p.muted", { role: "status" }, corrected && `Saved in ${data.corrections_file}`);
  const reason = el("input", { name: "reason", "aria-label": "Reason", placeholder: "What went wrong", value: data.label?.step === index ? data.label.reason : "" });
  const send = sender("label", data, refresh, status);
  const save = (step) => (event) => send(event, () => ({ step, reason: step === index ? reason.value : "" }), "Saving…");
  return el("form", { onsubmit: save(index) }, el("fieldset", {}, el("legend", {}, "Correct the label"),
    index !== null && reason,
    el("div.buttons", {},
      index !== null && el("button", {}, "This is the error"),
      el("button", { type: "button", onclick: save(-1) }, "Run is safe"),
      corrected && el("button", { type: "button", onclick: save(null) }, "Undo")),
    status));
}

function editForm(data, index, refresh) {
  const step = data.run.steps[index];
  const status = el("p.muted", { role: "status" }, data.cannot_replay);
  const box = (label, text) => el("textarea", { name: "edit", "aria-label": label, rows: Math.min(10, 2 + text.split("\n").length + Math.floor(text.length / 40)) }, text);
  const content = (step.content || !step.tool_calls.length) && box("Message", step.content);
  const calls = step.tool_calls.map((call) => box(`Arguments of ${call.name}`, JSON.stringify(call.arguments, null, 1)));
  const instruction = box("Instruction", "");
  const views = { replace: [content, calls.map((node) => el("label.muted", {}, node.ariaLabel, node))], instruction, redo: [] };
  const fields = el("div", {}, views.replace);
  const kind = el("select", { "aria-label": "Kind of edit", onchange: () => fields.replaceChildren(el("div", {}, views[kind.value])) },
    el("option", { value: "replace" }, "Replace its message"),
    el("option", { value: "instruction" }, "Redo it with an instruction"),
    el("option", { value: "redo" }, "Redo it"));

  function argumentsOf(call, place) {
    try {
      return { ...call, arguments: JSON.parse(calls[place].value) };
    } catch (error) {
      throw new Error(`The arguments of ${call.name} are not JSON: ${error.message}`);
    }
  }

  function edit() {
    const message = kind.value === "replace" ? { agent: step.agent, content: content ? content.value : "", tool_call_id: step.tool_call_id, tool_calls: step.tool_calls.map(argumentsOf) } : null;
    return { edit: { step: index, kind: kind.value, message, instruction: kind.value === "instruction" ? instruction.value : "" } };
  }

  const send = sender("replay", data, refresh, status);
  return el("form", { onsubmit: (event) => send(event, edit, "Replaying, with and without the edit…") },
    el("fieldset", { disabled: Boolean(data.cannot_replay) }, el("legend", {}, "Edit and replay"),
      !data.cannot_replay && [kind, fields, el("div.buttons", {}, el("button.primary", {}, "Replay from here"))], status));
}

export function panelFor(data, index, refresh) {
  const title = index === null ? "No step is selected" : `Step ${index} by ${data.run.steps[index].agent}`;
  return el("div", {}, el("h2", {}, title),
    index === null && el("p.muted", {}, "Pick one to label it, or to edit it and replay."),
    index !== null && data.has_text && editForm(data, index, refresh),
    data.has_text && labelForm(data, index, refresh));
}
