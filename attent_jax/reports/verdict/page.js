"use strict";
// Users' text is only ever appended as text, and never parsed as markup.
const data = JSON.parse(document.getElementById("data").textContent);
const $ = (id) => document.getElementById(id);
const sum = (values) => values.reduce((total, value) => total + value, 0);

function make(tag, attributes, ...children) {
  const isDrawn = ["svg", "rect", "line", "title"].includes(tag);
  const element = isDrawn
    ? document.createElementNS("http://www.w3.org/2000/svg", tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

// The interval. interval.py explains it, and has the same sums.

const ODDS = 40, STAKES = [0.2, 0.4, 0.6, 0.8, 0.95], HALVINGS = 40;
const most = data.weights.reduce((a, b) => Math.max(a, b), 1);

function isRuledOut(total, sample) {
  const wealth = STAKES.map(() => 0);
  return sample.some((effect, drawn) => {
    const expected = total / (data.weights.length - drawn);
    const ratio = (most + effect) / Math.max(most + expected, 1e-9);
    STAKES.forEach((stake, n) => (wealth[n] += Math.log1p(stake * (ratio - 1))));
    total -= effect;
    return sum(wealth.map(Math.exp)) >= ODDS * STAKES.length;
  });
}

function lowestTotal(effects) {
  const filled = (sign) => effects.map((effect, n) => effect ?? sign * data.weights[n]);
  const sample = filled(-1).slice(0, effects.findLastIndex((effect) => effect !== null) + 1);
  let low = sum(filled(-1)), high = sum(filled(1));
  for (let n = 0; n < HALVINGS && low < high; n++) {
    const middle = (low + high) / 2;
    if (isRuledOut(middle, sample)) low = middle;
    else high = middle;
  }
  return low;
}

function measuredGain(effects) {
  const opposite = effects.map((effect) => (effect === null ? null : -effect));
  const [low, high] = [lowestTotal(effects), -lowestTotal(opposite)].sort((a, b) => a - b);
  const labelled = sum(data.weights.filter((_, n) => effects[n] !== null));
  const total = (sum(effects) * data.changed) / Math.max(labelled, 1);
  return [Math.min(Math.max(total, low), high), low, high].map((x) => (100 * x) / data.images);
}

// The labels. An edit remembers what it replaced, so that a newer labels file wins over it.

const storageKey = `attent-${data.key}`;
let edits = {}, isKept = true;

function withStorage(action) {
  try {
    action();
  } catch {
    isKept = false;
  }
}

const loadEdits = () => withStorage(() => (edits = JSON.parse(localStorage.getItem(storageKey)) ?? {}));
const neither = { name: "Neither", cell: data.texts.neither, effect: 0 };
const choicesOf = (n) => [...data.cards[n].choices, neither];
const givenLabel = (n) => data.cards[n].row[1];
const labelOf = (n) => (edits[n]?.replaced === givenLabel(n) ? edits[n].label : givenLabel(n));

function setLabel(n, label) {
  if (isKept) loadEdits(); // another tab may have added some
  edits[n] = { label, replaced: givenLabel(n) };
  withStorage(() => localStorage.setItem(storageKey, JSON.stringify(edits)));
  showLabels();
}

function download() {
  const shown = data.cards.map((card, n) => [card.row[0], labelOf(n), ...card.row.slice(2)]);
  const quoted = (row) => row.map((cell) => `"${cell.replaceAll('"', '""')}"`).join(",");
  const text = [data.columns, ...shown, ...data.later].map(quoted).join("\r\n") + "\r\n";
  const href = URL.createObjectURL(new Blob(["\ufeff", text], { type: "text/csv" }));
  make("a", { href, download: "labels.csv" }).click();
}

// The verdict

function signed(value) {
  // A tie goes to the even digit, as it does in the terminal.
  const style = { minimumFractionDigits: 1, maximumFractionDigits: 1, roundingMode: "halfEven" };
  const size = Math.abs(value), isTie = Number.isInteger(size * 4);
  return (value < 0 ? "-" : "+") + (isTie ? size.toLocaleString("en", style) : size.toFixed(1));
}

function verdictOn(low, high) {
  if (low > 0 || high < 0) return low > 0 ? "helped" : "hurt";
  return Math.max(-low, high) <= 1 ? "no change" : "cannot tell";
}

const firstSentence = $("sentence").textContent;

function showVerdict(effects) {
  const used = effects.filter((effect) => effect !== null).length;
  const isEstimate = data.isEstimate && !used, isExact = used === effects.length;
  const [gain, low, high] = isEstimate ? data.gain : measuredGain(effects);
  const verdict = verdictOn(low, high), titled = verdict[0].toUpperCase() + verdict.slice(1);
  const labels = `${used} label${used === 1 ? "" : "s"}`, range = `${signed(low)} to ${signed(high)}`;
  const finding = isExact
    ? `exactly ${signed(gain)} points, measured with ${labels}`
    : `${signed(gain)} points, measured with ${labels} (95 % interval ${range})`;
  $("verdict").textContent = $("verdict").dataset.verdict = $("scale").dataset.verdict = verdict;
  $("sentence").textContent = !data.changed || (!used && !data.labelsUsed)
    ? firstSentence
    : `${titled}: ${finding}. ${data.changed} of ${data.images} answers changed.`;

  const last = effects.findLastIndex((effect) => effect !== null), skipped = last + 1 - used;
  $("trust").textContent = isEstimate
    ? "An estimate can be wrong. About 30 labels below will measure the gain."
    : skipped ? `${skipped} skipped image(s) widen the interval: label them too.` : "";
  $("progress").textContent =
    `${used} of ${effects.length} labelled. ${titled}: ${isExact ? signed(gain) : range} points.` +
    (isKept ? "" : " This browser cannot keep labels: download them before you leave.");

  const reach = Math.max((100 * data.changed) / data.images, 1), at = (x) => 50 + (50 * x) / reach;
  Object.assign($("band").style, { left: `${at(low)}%`, width: `${at(high) - at(low)}%` });
  $("dot").style.left = `${at(gain)}%`;
  const ticks = [`${signed(-reach)} at worst`, "0", `${signed(reach)} at best`];
  $("ticks").replaceChildren(...ticks.map((text) => make("span", {}, text)));
}

// The changed images

const PAGE = 30, cards = $("cards").children, canLabel = data.later !== null;
let current = 0;

function card(n) {
  const { file, picture } = data.cards[n];
  const buttons = choicesOf(n).map((choice, place) => {
    const whose = choice === neither
      ? "key 0"
      : `${data.texts[choice.side]}, ${Math.round(100 * choice.confidence)} % · key ${place + 1}`;
    const button = make("button", { type: "button" }, choice.name, make("small", {}, whose));
    button.disabled = !canLabel;
    button.onclick = () => {
      const label = labelOf(n) === choice.cell ? "" : choice.cell;
      current = label ? Math.min(n + 1, data.cards.length - 1) : n;
      setLabel(n, label);
    };
    return button;
  });
  const image = picture ? [make("img", { src: picture, alt: file })] : [];
  const name = make("p", { class: "note", title: file }, `${n + 1}. ${file}`);
  return make("article", { class: "card" }, ...image, name, ...buttons);
}

function showCards(count) {
  while (cards.length < Math.min(count, data.cards.length)) $("cards").append(card(cards.length));
  $("more").hidden = cards.length === data.cards.length;
  [...cards].forEach((element, n) => {
    element.classList.toggle("current", canLabel && n === current);
    element.querySelectorAll("button").forEach((button, place) => {
      button.setAttribute("aria-pressed", choicesOf(n)[place].cell === labelOf(n));
    });
  });
}

function showLabels() {
  showCards(PAGE * Math.ceil((current + 1) / PAGE));
  const effectOf = (n) => choicesOf(n).find((choice) => choice.cell === labelOf(n))?.effect ?? null;
  showVerdict(data.effects.map((effect, n) => (n < data.cards.length ? effectOf(n) : effect)));
}

function onKey(event) {
  if (event.ctrlKey || event.metaKey || event.altKey || !canLabel || !data.cards.length) return;
  const n = current, step = { ArrowLeft: -1, ArrowRight: 1 }[event.key];
  const choice = ["0", "n"].includes(event.key) ? neither : data.cards[n].choices[event.key - 1];
  if (!choice && !step && event.key !== "Backspace") return;
  event.preventDefault();
  current = Math.min(Math.max(n + (step ?? (choice ? 1 : 0)), 0), data.cards.length - 1);
  if (step) showLabels();
  else setLabel(n, choice?.cell ?? "");
  cards[current].scrollIntoView({ block: "nearest" });
}

// The stream, and the classes

const COLOURS = ["#2f78d6", "#e08a1e", "#8d5fd3", "#1f9d8b", "#d4569a", "#8a9a2b", "#b5651d", "#46b0e6"];

function chart(caption, top, heightOf, colourOf, attributes = {}) {
  const bars = data.stream.filter((point) => heightOf(point) !== null).map((point) => {
    const height = heightOf(point), width = point.end - point.start;
    return make("rect", { x: point.start, y: top - height, width, height, fill: colourOf(point) });
  });
  const frame = { viewBox: `0 0 ${data.images} ${top}`, preserveAspectRatio: "none", role: "img" };
  const picture = make("svg", { ...frame, "shape-rendering": "crispEdges", ...attributes }, ...bars);
  $("stream").append(make("p", { class: "note legend" }, ...caption), picture);
  picture.setAttribute("aria-label", picture.previousSibling.textContent);
  return picture;
}

function showStream() {
  const drifts = data.stream.map((point) => point.drift).filter((drift) => drift !== null);
  if (drifts.length) {
    const top = Math.ceil(Math.max(2, ...drifts));
    const caption = `Drift score, from 0 to ${top}. Above the dashed line, the images have shifted.`;
    const limit = { x1: 0, x2: data.images, y1: top - 1, y2: top - 1, "stroke-dasharray": 4 };
    chart([caption], top, (point) => point.drift, () => "#9aa5b1")
      .append(make("line", { ...limit, stroke: "currentColor" }));
  }
  const choices = [...new Set(data.stream.map((point) => point.choice).filter(Boolean))];
  const colourOf = (choice) => (choice === "source" ? "#9aa5b1" : COLOURS[choices.indexOf(choice) % 8]);
  if (choices.length) {
    const legend = choices.flatMap((choice) => [
      make("i", { style: `background: ${colourOf(choice)}` }),
      choice === "source" ? "answer as the source model" : choice,
    ]);
    const heightOf = (point) => (point.choice ? 1 : null);
    chart(["What the recipe did:", ...legend], 1, heightOf, (x) => colourOf(x.choice), { class: "strip" });
  }
  chart(["Answers that changed, from 0 to 100 %"], 100, (point) => point.changed, () => COLOURS[0]);
  const ends = ["first image", `image ${data.images}`].map((text) => make("span", {}, text));
  $("stream").append(make("p", { class: "note axis" }, ...ends));
}

function showClasses() {
  $("ranking").textContent = !data.classes.length
    ? "No class gained or lost."
    : data.isExact
      ? "Ranked by the right answers that each class won or lost, by the labels that `score` was given."
      : "Ranked by how much more or less often each was the answer, right or wrong.";
  const row = (tag, cells) => make("tr", {}, ...cells.map((cell) => make(tag, {}, cell)));
  for (const [title, sign] of [["Gained", 1], ["Lost", -1]]) {
    const rows = data.classes.filter(({ net }) => net * sign > 0).map(({ name, before, after, net }) =>
      row("td", [name, `${before} → ${after}`, make("b", { class: title.toLowerCase() }, (net > 0 ? "+" : "") + net)]));
    const header = row("th", [title, "Answers", data.isExact ? "Right" : "Change"]);
    if (rows.length) $("classes").append(make("table", {}, header, ...rows));
  }
}

$("runs").textContent = data.texts.title;
$("labelling").hidden = !data.cards.length;
$("download").hidden = !canLabel;
$("how").textContent = canLabel
  ? "Only these can move the gain. Choose the right answer for each, in order, and stop when you " +
    "like. Arrow keys move, and Backspace clears. To store the verdict, download the labels and " +
    "give them to `attent score` with --labels." +
    (data.cards.length < data.weights.length ? ` The first ${data.cards.length} are shown.` : "")
  : "There are too many labels to edit here, so these first images are only shown.";
$("download").onclick = download;
$("more").onclick = () => showCards(cards.length + PAGE);
document.addEventListener("keydown", onKey);
if (canLabel) loadEdits();
current = Math.max(data.cards.findIndex((_, n) => !labelOf(n)), 0);
showStream();
showClasses();
showLabels();
