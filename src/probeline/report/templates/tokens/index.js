// The table of rows.
const ROWS_AT_ONCE = 500;
let limit = ROWS_AT_ONCE;

const margin = (row) => row.logits[view.probe] - probe().threshold;
const mistaken = (row) => row.label !== null && margin(row) >= 0 !== Boolean(row.label);
const ORDERS = {
  score: (a, b) => margin(b) - margin(a),
  error: (a, b) => (a.label === null) - (b.label === null) || (a.label ? 1 : -1) * margin(a) - (b.label ? 1 : -1) * margin(b),
};

function line(row) {
  const logit = element("td", {}, number(row.logits[view.probe]));
  logit.style.background = logitColour(row.logits[view.probe], probe());
  return element(
    "tr",
    {},
    element("th", {}, element("a", { href: linkTo(row.link) }, row.id), element("small", {}, row.set)),
    logit,
    element("td", {}, row.label ?? "-"),
    element("td", { className: "words" }, result(row.logits[view.probe], row.label)),
    element("td", {}, whole(row.tokens)),
    element("td", { className: "words", dir: "auto", title: row.opening }, row.opening),
  );
}

function drawIndex() {
  const { rows, total } = data;
  const labelled = rows.some((row) => row.label !== null);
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
