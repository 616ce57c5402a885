// Text as elements: visible whitespace, marked words, and cells that a spreadsheet will not run. Nothing is parsed as HTML.
const WORD = /(\\[nrt]|[\p{L}\p{N}_]+)/u;
const FRAME = new Set(["Reading", "Expects", "or"]);

function make(tag, className, ...children) {
  const element = document.createElement(tag);
  if (className) element.className = className;
  element.append(...children);
  return element;
}

function visible(token) {
  // A token that holds the first bytes of a character has no text of its own.
  return token === "" ? "◌" : token.replace(/ /g, "·").replace(/\r?\n|\r/g, "↵").replace(/\t/g, "⇥");
}

function tokenParts(token) {
  const parts = token === "" ? [""] : token.split(/(\s+)/).filter(Boolean);
  return parts.map((part) => (part.trim() ? part : make("span", "space", visible(part))));
}

function contentWords(text) {
  return [...new Set(text.split(WORD).filter((part, i) => i % 2 && part[0] !== "\\" && !FRAME.has(part)))];
}

function marked(text, recurring, invented) {
  const [from, to] = [text.indexOf('Reading "'), text.lastIndexOf('Expects "')];
  let at = 0;
  return text.split(WORD).map((part, i) => {
    const quoted = at > from && (to < from || at < to);
    at += part.length;
    const classes = [
      recurring.includes(part) && !FRAME.has(part) && "recurring",
      quoted && invented.includes(part) && "invented",
    ].filter(Boolean);
    return i % 2 && classes.length ? make("span", classes.join(" "), part) : part;
  });
}

function csvCell(value) {
  if (typeof value === "number" || typeof value === "boolean" || value === null) return String(value ?? "");
  const text = Array.isArray(value) ? JSON.stringify(value) : value;
  return `"${(/^\s*[=+\-@]|^[\t\r]/.test(text) ? "'" + text : text).replace(/"/g, '""')}"`;
}

function download(name, text) {
  const link = make("a");
  Object.assign(link, { href: URL.createObjectURL(new Blob([text])), download: name });
  link.click();
}
