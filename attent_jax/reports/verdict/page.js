"use strict";
// Users' text is only ever appended as text, and never parsed as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);

function make(tag, attributes, ...children) {
  const isDrawn = ["svg", "rect", "line", "title"].includes(tag);
  const element = isDrawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

const signed = (value) => (value < 0 ? "−" : "+") + Math.abs(value).toFixed(1);

// The gain, between the worst and the best that the changed answers allow

function showScale() {
  const [gain, low, high] = data.gain;
  const reach = Math.max((100 * data.changed) / data.images, 1), at = (x) => 50 + (50 * x) / reach;
  Object.assign($("band").style, { left: `${at(low)}%`, width: `${at(high) - at(low)}%` });
  $("dot").style.left = `${at(gain)}%`;
  $("dot").hidden = data.basis === "bounded";
  const ticks = [`${signed(-reach)} at worst`, "0", `${signed(reach)} at best`];
  $("ticks").replaceChildren(...ticks.map((text) => make("span", {}, text)));
}

// The stream. Measurements are grey, and colours stand only for the recipe's choices.

const GREY = "#8793a0", COLOURS = ["#2f78d6", "#e08a1e", "#8d5fd3", "#1f9d8b", "#d4569a", "#8a9a2b", "#b5651d", "#46b0e6"];

function chart({ title, explanation, top, ticks = [], heightOf, spell, colourOf = () => GREY, kind = "" }) {
  const bars = data.stream.filter((point) => heightOf(point) !== null).map((point) => {
    const height = heightOf(point), width = point.end - point.start;
    const hint = make("title", {}, `Images ${point.start + 1} to ${point.end}: ${spell(point)}`);
    return make("rect", { x: point.start, y: top - height, width, height, fill: colourOf(point) }, hint);
  });
  const frame = { viewBox: `0 0 ${data.images} ${top}`, preserveAspectRatio: "none", role: "img" };
  const picture = make("svg", { ...frame, "shape-rendering": "crispEdges", "aria-label": title }, ...bars);
  const marks = ticks.map(([value, text]) => make("span", { style: `bottom: ${(100 * value) / top}%` }, text));
  $("stream").append(
    make("h3", {}, title),
    make("p", { class: "note legend" }, ...explanation),
    make("div", { class: `chart ${kind}` }, ...marks, picture),
  );
  return picture;
}

function showDrift(drifts) {
  const top = Math.ceil(Math.max(2, ...drifts));
  const range = `${Math.min(...drifts).toFixed(1)} to ${Math.max(...drifts).toFixed(1)}`;
  const explanation = [
    "It says how unlike its training images the model finds each batch. Above 1, the dashed line, the images " +
    `have shifted. Here it ran from ${range}.`,
  ];
  const ticks = [...(top <= 6 ? [[0, "0"]] : []), [1, "1"], [top, `${top}`]];
  const limit = { x1: 0, x2: data.images, y1: top - 1, y2: top - 1, "stroke-dasharray": 4 };
  chart({ title: "Drift score", explanation, top, ticks, heightOf: (x) => x.drift, spell: (x) => x.drift })
    .append(make("line", { ...limit, stroke: "currentColor" }));
}

function showChoices(choices) {
  const colourOf = (choice) => (choice === "source" ? "var(--line)" : COLOURS[choices.indexOf(choice) % 8]);
  const spell = (choice) => (choice === "source" ? "answer as the unadapted model" : choice);
  chart({
    title: "What the recipe did",
    explanation: choices.map((choice) => make("span", {}, make("i", { style: `background: ${colourOf(choice)}` }), spell(choice))),
    top: 1, kind: "strip",
    heightOf: (x) => (x.choice ? 1 : null), spell: (x) => spell(x.choice), colourOf: (x) => colourOf(x.choice),
  });
}

function showStream() {
  const drifts = data.stream.map((point) => point.drift).filter((drift) => drift !== null);
  const choices = [...new Set(data.stream.map((point) => point.choice).filter(Boolean))];
  if (drifts.length) showDrift(drifts);
  if (choices.length) showChoices(choices);
  chart({
    title: "Answers that changed",
    explanation: [`This is the share of each batch that differs from ${data.other}, for better or worse.`],
    top: 100, ticks: [[0, "0"], [50, "50 %"], [100, "100 %"]], heightOf: (x) => x.changed, spell: (x) => `${x.changed} %`,
  });
  const ends = ["first image", `image ${data.images}`].map((text) => make("span", {}, text));
  $("stream").append(make("p", { class: "note axis" }, ...ends));
}

// The classes, and the images

function showClasses() {
  const isExact = data.basis === "exact";
  $("ranking").textContent = !data.classes.length
    ? "No class moved."
    : isExact
      ? "Every changed answer has a label, so these are ranked by the right answers that they won or lost."
      : "This counts answers, right or wrong. A class that is answered more often need not be answered better.";
  const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  const sides = isExact ? ["Right more often", "Right less often"] : ["Answered more often", "Answered less often"];
  [1, -1].forEach((sign, side) => {
    const style = { class: isExact ? ["won", "lost"][side] : "" };
    const rows = data.classes.filter(({ net }) => net * sign > 0).map(({ name, before, after, net }) =>
      row("td", [name, `${before} → ${after}`, make("b", style, (net > 0 ? "+" : "") + net)]));
    const header = row("th", [sides[side], "Answers", isExact ? "Right" : "Change"]);
    if (rows.length) $("classes").append(make("table", {}, header, ...rows));
  });
}

function card({ file, picture, answers }) {
  const lines = answers.map(({ name, isOurs, confidence, isRight }) => {
    const mark = isRight === null ? [] : [make("b", { class: isRight ? "won" : "lost" }, isRight ? " right" : " wrong")];
    const whose = `${isOurs ? "this run" : data.other}, ${Math.round(100 * confidence)} %`;
    return make("p", {}, name, ...mark, make("small", {}, whose));
  });
  const image = picture ? [make("img", { src: picture, alt: file })] : [];
  return make("article", { class: "card" }, ...image, make("p", { class: "note file", title: file }, file), ...lines);
}

function showMoreCards() {
  const shown = $("cards").children.length;
  $("cards").append(...data.cards.slice(shown, shown + 24).map(card));
  $("more").hidden = $("cards").children.length === data.cards.length;
}

$("changes").hidden = !data.cards.length;
$("accuracy").hidden = !$("accuracy").textContent;
$("how").textContent = "They are in a random order, as the model saw them, with each answer's confidence.";
$("more").onclick = showMoreCards;
showScale();
showStream();
showClasses();
showMoreCards();
