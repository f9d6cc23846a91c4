// What every page uses. Text enters the document only through `el`, as text nodes, never as markup.

export function el(name, attributes = {}, ...children) {
  const [tag, ...classes] = name.split(".");
  const node = document.createElement(tag);
  node.classList.add(...classes.filter(Boolean));
  for (const [key, value] of Object.entries(attributes)) {
    if (key.startsWith("on")) node.addEventListener(key.slice(2), value);
    else if (key === "style") Object.entries(value).forEach((entry) => node.style.setProperty(...entry));
    else if (value !== null && value !== undefined && value !== false) node.setAttribute(key, value === true ? "" : value);
  }
  node.append(...children.flat(Infinity).filter((child) => child || child === 0));
  return node;
}

export async function api(path, body) {
  const options = body && { method: "POST", headers: { "Content-Type": "application/json" }, body: JSON.stringify(body) };
  const response = await fetch(`api/${path}`, options).catch(() => {
    throw new Error("The viewer has stopped. Start it again with forewarn view.");
  });
  const reply = await response.json().catch(() => ({ detail: `The viewer answered ${response.status}.` }));
  if (!response.ok) throw new Error(reply.detail);
  return reply;
}

export function say(text) {
  const message = document.getElementById("message");
  message.textContent = text;
  message.hidden = !text;
}

export function showKeys(keys) {
  const hints = Object.entries(keys).map(([names, what]) => el("span", {}, names.split(" ").map((name) => el("kbd", {}, name)), what));
  document.getElementById("keys").replaceChildren(...hints);
}

export const crumbs = (...parts) => document.getElementById("crumbs").replaceChildren(...parts);

export const addressQuery = () => new URLSearchParams(location.hash.split("?").slice(1).join("?"));

// `terms` are the words and phrases to mark.
export const runAddress = (key, step = null, terms = []) =>
  `#/run/${encodeURIComponent(key)}${step === null ? "" : `/${step}`}${terms.length ? `?${new URLSearchParams(terms.map((term) => ["q", term]))}` : ""}`;

// The list or summary from which runs are being opened.
export const cameFrom = { address: "#/?", title: "Back to the list" };

const TONES = {
  good: ["success", "hit", "validated", "pass", "verified", "safe"],
  bad: ["failure", "missed", "false alarm", "reject", "refuted", "not delivered", "conflict"],
  warn: ["misplaced", "alarm", "unjudged", "retry", "stopped", "partially validated", "unverified", "auditors disagree"],
  label: ["label", "corrected", "debugged"],
};

export function badge(text, kind = text) {
  const tone = Object.keys(TONES).find((name) => TONES[name].includes(kind)) ?? "plain";
  return text && el(`span.badge.${tone}`, {}, String(text));
}
