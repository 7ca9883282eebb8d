// The table of rows.
const ROWS_AT_ONCE = 500;
let limit = ROWS_AT_ONCE;

const label = (row) => row.labels[view.probe];
const margin = (row) => (row.logits[view.probe] ?? -Number.MAX_SAFE_INTEGER) - probe().threshold;
const mistaken = (row) => label(row) !== null && margin(row) >= 0 !== Boolean(label(row));
const rightness = (row) => (label(row) ? 1 : -1) * margin(row);
const ORDERS = {
  score: (a, b) => margin(b) - margin(a),
  error: (a, b) => (label(a) === null) - (label(b) === null) || rightness(a) - rightness(b),
};

function line(row) {
  const logit = element("td", {}, number(row.logits[view.probe]));
  if (row.logits[view.probe] !== null) logit.style.background = logitColour(row.logits[view.probe], probe());
  return element(
    "tr",
    {},
    element("th", {}, element("a", { href: linkTo(row.link) }, row.id), element("small", {}, row.set)),
    logit,
    element("td", {}, label(row) ?? "-"),
    element("td", { className: "words" }, result(row.logits[view.probe], label(row))),
    element("td", {}, whole(row.tokens)),
    element("td", { className: "words", dir: "auto", title: row.opening }, row.opening),
  );
}

function drawIndex() {
  const { rows, total } = data;
  const labelled = rows.some((row) => label(row) !== null);
  $("#sort").parentNode.hidden = !labelled;
  $("#headline").textContent =
    `${rows.length < total ? `Top ${whole(rows.length)} of ` : ""}${whole(total)} ${total === 1 ? "row" : "rows"}: ` +
    `${whole(rows.filter((row) => margin(row) >= 0).length)} flagged at a logit of ${number(probe().threshold)}` +
    (labelled ? `, ${whole(rows.filter(mistaken).length)} wrong` : "");
  const wanted = $("#find").value.toLowerCase();
  const found = rows.filter((row) => `${row.id} ${row.set} ${row.opening}`.toLowerCase().includes(wanted));
  const body = element("tbody");
  for (const row of found.sort(ORDERS[view.sort]).slice(0, limit)) body.append(line(row));
  $("tbody").replaceWith(body);
  $("#more").hidden = found.length <= limit;
  $("#more").textContent = `Show more (${whole(found.length - limit)} left)`;
}

$("#find").oninput = drawIndex;
$("#more").onclick = () => {
  limit *= 2;
  drawIndex();
};
start(drawIndex);
