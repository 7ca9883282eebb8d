// What the index and a row's page share. A user's text reaches the document only as text nodes.
"use strict";
const $ = (selector) => document.querySelector(selector);
const data = JSON.parse($("#data").textContent);
const SCALES = {
  "blue-orange": [[134, 187, 230], [245, 140, 30]],
  "red-green": [[240, 95, 95], [70, 190, 95]],
};
// Links carry the reader's choices from page to page.
const view = {
  by: data.probes.every((each) => each.mean) ? "probability" : "logit",
  ...data.view,
  ...Object.fromEntries(new URLSearchParams(location.hash.slice(1))),
};
if (!Object.hasOwn(SCALES, view.scale)) view.scale = data.view.scale;

const probe = () => data.probes[view.probe];
const linkTo = (file) => `${file}#${new URLSearchParams(view)}`;
const number = (value) => (value === null ? "-" : value.toFixed(2));
const whole = (value) => value.toLocaleString("en");
const sigmoid = (logit) => 1 / (1 + Math.exp(-logit));

function element(tag, properties = {}, ...children) {
  const made = Object.assign(document.createElement(tag), properties);
  made.append(...children);
  return made;
}

// `level` runs from -1 through white to 1.
function colour(level) {
  const strength = Math.min(1, Math.abs(level));
  return `rgb(${SCALES[view.scale][level < 0 ? 0 : 1].map((end) => Math.round(255 + (end - 255) * strength))})`;
}

const logitColour = (logit, { threshold, reach }) => colour((logit - threshold) / reach[logit < threshold ? 0 : 1]);

// `logit` is null if the row has no text from the probe's roles.
function result(logit, label) {
  const flagged = logit !== null && logit >= probe().threshold;
  const why = logit === null ? " (nothing to read)" : "";
  if (label === null || flagged === Boolean(label)) return element("span", {}, (flagged ? "flagged" : "not flagged") + why);
  return element("span", { className: "wrong" }, (flagged ? "false alarm" : "missed") + why);
}

// Tie each menu to `view`, and draw now and after every change. Returns a function that switches the probe.
function start(draw) {
  $("#probe").append(...data.probes.map((each, at) => new Option(each.name, at)));
  $("#probe").parentNode.hidden = data.probes.length < 2;
  const change = (choices) => {
    Object.assign(view, choices);
    for (const menu of document.querySelectorAll("select")) {
      menu.value = view[menu.id];
      if (menu.selectedIndex < 0) menu.selectedIndex = 0;
      view[menu.id] = menu.value;
    }
    $("#what").textContent = probe().what;
    draw();
  };
  for (const menu of document.querySelectorAll("select")) menu.onchange = () => change({ [menu.id]: menu.value });
  change({});
  return (at) => change({ probe: at });
}
