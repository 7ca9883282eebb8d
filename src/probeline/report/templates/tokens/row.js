// A row's page: its heading, its legend and what the pointer does.
const MOST_IN_TIP = 8;

function describe(token, at) {
  const logit = series("local", at)[token];
  const weight = marks.get(token);
  return (
    `token ${token}: probability ${sigmoid(logit).toFixed(3)}, logit ${number(logit)}, ` +
    `running ${number(series("running", at)[token])}` +
    (weight === undefined ? "" : weight === 1 ? ", marked" : `, marked ${weight}`)
  );
}

function showTip(event) {
  const tip = $("#tip"), { cell, columns } = event.target;
  tip.hidden = !cell && !columns;
  if (tip.hidden) return;
  const { at, token } = columns ? pointedAt(event) : { at: view.probe, token: cell.first };
  const size = cell?.count ?? 1, count = isRead(token, token + size, at) ? size : 0;
  const lines = Array.from({ length: Math.min(count, MOST_IN_TIP) }, (_, step) => describe(token + step, at));
  if (count > MOST_IN_TIP) lines.push(`and ${count - MOST_IN_TIP} more tokens`);
  const heading = count ? `${JSON.stringify(cellOf[token].text.slice(0, 80))} · ${data.probes[at].name}` : "not read";
  tip.textContent = [heading, ...lines].join("\n");
  const below = event.clientY + 18 + tip.offsetHeight < innerHeight;
  tip.style.left = `${Math.max(0, Math.min(event.clientX, innerWidth - tip.offsetWidth - 20))}px`;
  tip.style.top = `${below ? event.clientY + 18 : event.clientY - tip.offsetHeight - 10}px`;
}

function drawLegend() {
  const { threshold, reach } = probe();
  const ticks = view.by === "probability" ? [0, 0.5, 1] : [-reach[0], 0, reach[1]].map((step) => number(threshold + step));
  const [bar, ...labels] = $("#legend").children;
  bar.style.background = `linear-gradient(to right, ${[-1, 0, 1].map((level) => colour(level))})`;
  labels.forEach((label, at) => (label.textContent = ticks[at]));
}

function drawWindows() {
  const { windows, heads } = data.scores[view.probe];
  $("#won-key").hidden = $("#windows").hidden = !windows.length;
  const lines = windows.map(([first, last, won]) => {
    const words = [...new Set(cellOf.slice(first, last + 1))].map((cell) => cell.text).join("");
    const where = first < last ? `tokens ${first}-${last}` : `token ${last}`;
    return element(
      "button",
      { onclick: () => goTo(first) },
      element("b", {}, number(series("local")[last])),
      element("bdi", {}, words),
      element("span", { className: "help" }, ` · ${where}${heads > 1 ? ` · ${won} of ${heads} heads` : ""}`),
    );
  });
  $("#windows").replaceChildren("Winning windows, where the probe's heads peak:", ...lines);
}

function drawCharts() {
  if (!cellOf.length) return;
  if (data.probes.length > 1) drawHeat();
  drawRunning();
}

function drawRow() {
  const { logit, seen, tokens } = data.scores[view.probe], label = data.labels[view.probe];
  $("#headline").replaceChildren("Row ", element("bdi", {}, data.id), ": ", result(logit, label));
  const facts = [
    ["logit", number(logit)],
    ["threshold", number(probe().threshold)],
    ["probability", logit === null ? "-" : sigmoid(logit).toFixed(3)],
    ...(seen ? [["seen", "it trained or thresholded this probe"]] : []),
    ...(label === null ? [] : [["label", label]]),
    ["tokens read", whole(tokens)],
    ...data.facts,
  ];
  $(".facts").replaceChildren(
    ...facts.map(([name, value]) => element("div", {}, element("dt", {}, name), element("dd", {}, value))),
  );
  $("nav").replaceChildren(...Object.entries(data.links).map(([word, file]) => element("a", { href: linkTo(file) }, word)));
  drawLegend();
  drawUnreadNotes();
  drawWindows();
  drawCharts();
  inView.forEach(paint);
}

layOut();
$("#marked-key").hidden = !marks.size;
$("#running").parentNode.hidden = !cellOf.length;
$("#heat-chart").hidden = data.probes.length < 2 || !cellOf.length;
$("#heat-names").append(...data.probes.map(({ name }, at) => element("button", { title: name, onclick: () => switchTo(at) }, name)));
$("#axis").append(element("span", {}, "token 0"), element("span", {}, whole(cellOf.length - 1)));
const switchTo = start(drawRow);
for (const canvas of document.querySelectorAll("canvas")) {
  canvas.onclick = (event) => {
    const { at, token } = pointedAt(event);
    switchTo(at);
    goTo(token);
  };
}
// In a notebook, a folded page has no width until it is opened.
new ResizeObserver(drawCharts).observe($("#running"));
document.onpointermove = document.onpointerdown = showTip;
document.onscroll = document.documentElement.onmouseleave = () => ($("#tip").hidden = true);
onbeforeprint = () => paragraphs.forEach((_, paragraph) => paint(paragraph));
