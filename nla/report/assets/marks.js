// Text as elements and exports: visible whitespace, marked words, and cells that a spreadsheet will not run.
const WORD = /(\\[nrt]|[\p{L}\p{N}_]+)/u;
const QUOTED = /("(?:[^"\\]|\\.)*(?:"|$))/s;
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

function markedWords(text, recurring, invented) {
  return text.split(WORD).map((part, i) => {
    const classes = [recurring.includes(part) && !FRAME.has(part) && "recurring", invented.includes(part) && "invented"];
    return i % 2 && classes.some(Boolean) ? make("span", classes.filter(Boolean).join(" "), part) : part;
  });
}

function marked(text, recurring, invented) {
  const parts = text.split(QUOTED);
  return parts.flatMap((part, i) => {
    if (i % 2 === 0) return markedWords(part, recurring, []);
    // Only the quote claims to be in the source; expected words do not.
    const claimed = parts[i - 1].endsWith("Reading ") ? invented : [];
    return make("span", "quoted", ...markedWords(part, recurring, claimed));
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
