// The heat map and the running logit. They share one axis of tokens.
const HEAT_ROW = 15, MARGIN = 7;

// A cleared canvas, with one column for each token, or for each pixel if there are more tokens than that.
function surface(canvas) {
  const { width, height } = canvas.getBoundingClientRect(), tokens = cellOf.length;
  Object.assign(canvas, { width: width * devicePixelRatio, height: height * devicePixelRatio });
  const pen = canvas.getContext("2d");
  pen.scale(devicePixelRatio, devicePixelRatio);
  const count = Math.min(tokens, Math.floor(width));
  const edge = (at, total) => Math.floor((at * total) / count);
  const columns = Array.from({ length: count }, (_, at) => ({
    first: edge(at, tokens),
    end: edge(at + 1, tokens),
    left: edge(at, width),
    right: edge(at + 1, width),
  }));
  canvas.columns = columns;
  const finish = () => {
    pen.fillStyle = "#1c2733";
    for (const token of responseStarts) pen.fillRect((token / tokens) * width - 1, 0, 2, height);
  };
  return { pen, width, height, columns, finish };
}

function drawHeat() {
  $("#heat").style.height = `${HEAT_ROW * data.probes.length}px`;
  const { pen, width, columns, finish } = surface($("#heat"));
  data.probes.forEach((_, at) => {
    $("#heat-names").children[at].ariaPressed = at === Number(view.probe);
    for (const { first, end, left, right } of columns) {
      pen.fillStyle = colourOf(first, end, at);
      pen.fillRect(left, at * HEAT_ROW, right - left, HEAT_ROW);
    }
  });
  pen.strokeRect(0.5, view.probe * HEAT_ROW + 0.5, width - 1, HEAT_ROW - 1);
  finish();
}

function drawRunning() {
  const { pen, width, height, columns, finish } = surface($("#running"));
  const local = series("local"), running = series("running"), { threshold } = probe();
  const ends = [threshold, ...extremes(local, 0, local.length), ...extremes(running, 0, running.length)].filter(isFinite);
  const low = Math.min(...ends), high = Math.max(...ends);
  const y = (logit) => MARGIN + ((high - logit) / (high - low || 1)) * (height - 2 * MARGIN);
  pen.fillStyle = "#5b2a8626";
  for (const [first, last] of data.scores[view.probe].windows) {
    pen.fillRect((first / local.length) * width, 0, Math.max(3, ((last + 1 - first) / local.length) * width), height);
  }
  pen.fillStyle = "#a9b3be";
  const line = new Path2D();
  let last; // The running logit stays level over tokens that the probe does not read.
  for (const { first, end, left, right } of columns) {
    const [bottom, top] = extremes(local, first, end);
    if (top === -Infinity) continue;
    pen.fillRect(left, y(top) - 1, right - left, y(bottom) - y(top) + 2);
    if (last !== undefined) line.lineTo(left, y(last));
    for (const logit of extremes(running, first, end)) line.lineTo(left, y(logit));
    last = running.subarray(first, end).findLast(isFinite);
    line.lineTo(right, y(last));
  }
  if (last !== undefined) line.lineTo(width, y(last));
  Object.assign(pen, { strokeStyle: "#0072b2", lineWidth: 2, lineJoin: "round" }).stroke(line);
  pen.fillStyle = "#1c2733";
  for (let x = 0; x < width; x += 9) pen.fillRect(x, Math.round(y(threshold)), 5, 1);
  finish();
  const ticks = [threshold, ...[low, high].filter((logit) => Math.abs(y(logit) - y(threshold)) > 12)];
  $("#ticks").replaceChildren(...ticks.map((logit) => element("span", { style: `top:${y(logit)}px` }, number(logit))));
}

// The probe and the token under the pointer. Of the tokens in one column it is the highest.
function pointedAt({ target, offsetX, offsetY }) {
  const row = Math.max(0, Math.min(data.probes.length - 1, Math.floor(offsetY / HEAT_ROW)));
  const at = target.id === "heat" ? row : Number(view.probe);
  const { first, end } = target.columns.find(({ right }) => offsetX < right) ?? target.columns.at(-1);
  const local = series("local", at);
  return { at, token: Math.max(first, local.indexOf(extremes(local, first, end)[1], first)) };
}
