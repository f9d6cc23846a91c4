// Text with what was searched for and what an alarm cites marked in it, and JSON laid out.
import { el } from "./page.js";

const MOST_MARKS = 500;
const MOST_JSON = 200_000;
const TOKEN = /"(?:[^"\\]|\\.)*"(?:\s*:)?|[[{]\s*[\]}]|[[\]{},]|[^\s"[\]{},]+/g;
const escaped = (text) => text.replace(/[.*+?^${}()|[\]\\]/g, "\\$&");
const anyOf = (texts) => texts.toSorted((one, other) => other.length - one.length).map((text) => escaped(text).replaceAll(" ", "\\s+")).join("|") || "(?!)";

// A cited 7 is not the one in 170 or 7.5, but a searched word may be part of another.
export function marker(words = [], cited = []) {
  const found = new RegExp(anyOf(words), "i");
  const either = new RegExp(`(${anyOf(words)})|(?<!\\w|\\d[.,])(?:${anyOf(cited)})(?!\\w|[.,]\\d)`, "gi");
  const mark = (text) => {
    const parts = [];
    let end = 0;
    for (const match of text.matchAll(either)) {
      parts.push(text.slice(end, match.index), el(`mark.${match[1] ? "found" : "cited"}`, {}, match[0]));
      end = match.index + match[0].length;
      if (parts.length > 2 * MOST_MARKS) break;
    }
    return [...parts, text.slice(end)];
  };
  return Object.assign(mark, { finds: (text) => found.test(text), marks: (text) => text.search(either) >= 0 });
}

function isJson(text) {
  try {
    return text.length < MOST_JSON && typeof JSON.parse(text) === "object";
  } catch {
    return false;
  }
}

// From its own tokens, since parsing would round long numbers and drop repeated keys.
export function laidOut(text, mark) {
  if (!isJson(text)) return mark(text);
  let depth = 0;
  const line = (change) => (text.length > 100 ? `\n${"  ".repeat(Math.min(20, (depth += change)))}` : change ? "" : " ");
  return text.match(TOKEN).map((token) => {
    if (token === "{" || token === "[") return token + line(1);
    if (token === "}" || token === "]") return line(-1) + token;
    if (token === ",") return token + line(0);
    return token.endsWith(":") ? [el("span.key", {}, mark(token)), " "] : el(`span.${token[0] === '"' ? "string" : "value"}`, {}, mark(token));
  });
}
