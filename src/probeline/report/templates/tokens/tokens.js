// The conversation. All of it is there as plain text, to search and to copy, and it is coloured as it comes into view.
const BREAK_AT_LINE = 300, BREAK_AT_SPACE = 1000, BREAK_ANYWHERE = 1200;
const ALWAYS_COLOURED = 1000;
const UNREAD_COLOUR = "#e3e7eb";
const marks = new Map(data.marks);
const cellOf = []; // for each token: { text, first, count, paragraph }
const responseStarts = [];
const unreadNotes = []; // for each block: { note, first, end, isTemplate }
const paragraphs = new Map(); // element to cells
const inView = new Set();
const unpacked = new Map();

// `kind` is "local" or "running". A running logit that is left out is the mean so far.
// Both are NaN at the tokens that this probe does not read, and another does.
function series(kind, at = view.probe) {
  const key = kind + at;
  const packed = data.scores[at][kind];
  if (!unpacked.has(key) && packed === null) {
    let sum = 0, count = 0;
    unpacked.set(key, series("local", at).map((logit) => (isNaN(logit) ? NaN : (sum += logit) / ++count)));
  } else if (!unpacked.has(key)) {
    const bytes = Uint8Array.fromBase64?.(packed) ?? Uint8Array.from(atob(packed), (byte) => byte.charCodeAt(0));
    unpacked.set(key, new Float32Array(bytes.buffer));
  }
  return unpacked.get(key);
}

function extremes(values, first, end) {
  let low = Infinity, high = -Infinity;
  for (let at = first; at < end; at++) {
    if (values[at] < low) low = values[at];
    if (values[at] > high) high = values[at];
  }
  return [low, high];
}

const isRead = (first, end, at = view.probe) => extremes(series("local", at), first, end)[1] > -Infinity;

// Tokens that share a character or a pixel take the colour of the highest, so that no peak is hidden.
function colourOf(first, end, at = view.probe) {
  const logit = extremes(series(view.by === "running" ? "running" : "local", at), first, end)[1];
  if (logit === -Infinity) return UNREAD_COLOUR;
  return view.by === "probability" ? colour(2 * sigmoid(logit) - 1) : logitColour(logit, data.probes[at]);
}

function isMarked(cell) {
  for (let at = 0; at < (cell?.count ?? 0); at++) if (marks.has(cell.first + at)) return true;
  return false;
}

function span(cell, at, others) {
  const made = (cell.span ??= Object.assign(element("span", {}, cell.text), { cell }));
  const end = cell.first + cell.count, marked = isMarked(cell), read = isRead(cell.first, end);
  const classes = {
    unread: !read,
    markup: cell.markup,
    break: cell.count && /^\s*$/.test(cell.text) && cell.text.includes("\n"),
    marked,
    opens: marked && !isMarked(others[at - 1]),
    closes: marked && !isMarked(others[at + 1]),
    won: read && data.scores[view.probe].windows.some(([first, last]) => first < end && cell.first <= last),
  };
  for (const [name, holds] of Object.entries(classes)) made.classList.toggle(name, Boolean(holds));
  made.style.background = read ? colourOf(cell.first, end) : "";
  return made;
}

function paint(paragraph) {
  const spans = paragraphs.get(paragraph).map(span);
  if (!paragraph.firstElementChild) paragraph.replaceChildren(...spans);
}

const watcher = new IntersectionObserver(
  (entries) => {
    for (const { target, isIntersecting } of entries) {
      inView[isIntersecting ? "add" : "delete"](target);
      if (isIntersecting) paint(target);
    }
  },
  { rootMargin: "600px" },
);

// A browser lays out a paragraph as a whole, so a long message is cut, at its own line ends where it has them.
function cutIntoParagraphs({ texts, counts, markup }) {
  const isMarkup = new Set(markup);
  const runs = [[]];
  texts.forEach((text, at) => {
    const size = runs.at(-1).length;
    const afterLine = size >= BREAK_AT_LINE && texts[at - 1].endsWith("\n");
    if (afterLine || (size >= BREAK_AT_SPACE && text[0] === " ") || size >= BREAK_ANYWHERE) runs.push([]);
    const cell = { text, first: cellOf.length, count: counts[at], markup: isMarkup.has(at) };
    for (let left = cell.count; left > 0; left--) cellOf.push(cell);
    runs.at(-1).push(cell);
  });
  return runs.map((run) => {
    const text = run.map((cell) => cell.text).join("");
    const paragraph = element("p", { dir: "auto" }, text);
    const lines = text.split("\n").reduce((sum, line) => sum + Math.ceil((line.length + 1) / 130), 0);
    paragraph.style.containIntrinsicHeight = `auto ${lines}lh`;
    for (const cell of run) cell.paragraph = paragraph;
    paragraphs.set(paragraph, run);
    paragraph.className = run[0].first < ALWAYS_COLOURED ? "" : "lazy";
    if (paragraph.className) watcher.observe(paragraph);
    else inView.add(paragraph);
    return paragraph;
  });
}

function layOut() {
  let replying = false;
  for (const block of data.blocks) {
    if (block.role !== "template" && replying !== ["assistant", "reasoning"].includes(block.role)) {
      replying = !replying;
      if (replying) responseStarts.push(cellOf.length);
      $("#text").append(element("div", { className: "boundary" }, replying ? "response" : "prompt"));
    }
    const note = element("small", {}, "not read"), first = cellOf.length;
    const content = element("div", {}, ...cutIntoParagraphs(block));
    unreadNotes.push({ note, first, end: cellOf.length, isTemplate: block.role === "template" });
    $("#text").append(element("div", { className: `block ${block.role}` }, element("b", {}, block.role, note), content));
  }
}

function drawUnreadNotes() {
  for (const { note, first, end, isTemplate } of unreadNotes) note.hidden = isTemplate || isRead(first, end);
}

function goTo(token) {
  const cell = cellOf[token];
  paint(cell.paragraph);
  $(".here")?.classList.remove("here");
  cell.span.classList.add("here");
  cell.span.scrollIntoView({ block: "center" });
}
