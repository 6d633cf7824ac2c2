// The page of `attent serve`: a card for each stream, and the labelling widget for one of them.
import { driftPlot } from "./drift_plot.js";
import { make } from "./elements.js";
import { labelling } from "./labelling.js";

const $ = (id) => document.getElementById(id);
// An address may have the token in it, and `fetch` refuses those.
const at = (path, query) => `${location.origin}${location.pathname}${path}?${new URLSearchParams(query)}`;
const cards = new Map();
let widget = null, labelled = null, isLost = false, asked = 0;

function setText(element, text) {
  if (element.textContent !== text) element.textContent = text; // or a reader would say it again
}

async function call(path, query, method = "GET") {
  try {
    const answer = await (await fetch(at(path, query), { method })).json();
    if (answer.error || isLost || method !== "GET") setText($("problem"), answer.error ? `That failed: ${answer.error}.` : "");
    isLost = false;
    return answer.error ? null : answer;
  } catch {
    isLost = true;
    setText($("problem"), "The server does not answer, so this page may be out of date. It will keep trying.");
    return null;
  }
}

async function change(kind, stream) {
  await call(`streams/${kind}`, { stream }, "POST");
  await refresh();
}

function confirmReset(name) {
  $("question").textContent = `Reset “${name}”? It will forget all that it has learnt, and its labels.`;
  $("reset").onclick = () => ($("confirm").close(), change("reset", name));
  $("confirm").showModal();
}

function newCard(name) {
  const button = (text, onclick) => make("button", { type: "button", onclick }, text);
  const card = {
    doing: make("p"), plot: make("div"), drift: make("figcaption", { class: "note" }),
    accuracy: make("p"), counts: make("p", { class: "note" }), failure: make("p", { class: "problem" }),
    label: button("Label images", () => startLabelling(name)),
    freeze: button("Freeze", () => change(card.isFrozen ? "unfreeze" : "freeze", name)),
  };
  card.root = make("section", { class: "panel stream", "aria-label": name },
    make("h2", {}, name), card.doing, make("figure", {}, card.plot, card.drift), card.accuracy, card.counts, card.failure,
    make("div", { class: "actions" }, card.label, card.freeze, button("Reset", () => confirmReset(name))));
  return card;
}

function update(card, stream) {
  for (const part of ["doing", "drift", "accuracy", "counts", "failure"]) setText(card[part], stream[part]);
  card.label.hidden = !stream.takesLabels;
  setText(card.freeze, (card.isFrozen = stream.frozen) ? "Unfreeze" : "Freeze");
  if (card.drawn !== (card.drawn = JSON.stringify(stream.steps))) {
    card.plot.replaceChildren(...(stream.steps.length ? [driftPlot(stream.steps)] : []));
  }
}

// Cards are updated in place, so that the keyboard's focus stays where it is.
async function refresh() {
  const mine = ++asked, found = await call("streams", { like: $("filter").value });
  if (!found || mine !== asked) return;
  const names = found.streams.map((stream) => stream.name);
  for (const [name, card] of cards) if (!names.includes(name)) cards.delete(name), card.root.remove();
  found.streams.forEach((stream, place) => {
    if (!cards.has(stream.name)) {
      cards.set(stream.name, newCard(stream.name));
      $("streams").insertBefore(cards.get(stream.name).root, $("streams").children[place] ?? null);
    }
    update(cards.get(stream.name), stream);
  });
  $("empty").hidden = found.total > 0;
  $("filter").hidden = labelled !== null || (found.total <= 6 && !$("filter").value);
  setText($("more"), names.length < found.total ? `${names.length} of ${found.total} streams are shown. Search to find the others.` : "");
}

function showView(title) {
  $("overview").hidden = labelled !== null;
  $("one").hidden = $("leave").hidden = labelled === null;
  document.title = $("title").textContent = title;
}

function startLabelling(stream) {
  widget?.close();
  labelled = stream;
  showView(`What is in this image from “${stream}”?`);
  $("filter").hidden = $("done").hidden = true;
  $("title").focus();
  const root = make("div");
  $("labelling").replaceChildren(root);
  let anew = true;
  widget = labelling(root, {
    load: () => fetch(at("questions", { stream, anew })).finally(() => (anew = false)),
    save: (given) => fetch(at("questions", { stream }), { method: "POST", body: JSON.stringify(given) }),
    onState(state) {
      setText($("accuracy"), state.accuracy);
      $("done").hidden = state.images.some((image) => !image.label);
      $("done").firstChild.textContent = state.images.length
        ? "These images are all labelled, and the stream’s next answers use the labels."
        : "This stream has no recent image without a label. Send it some images.";
    },
    onComplete: () => $("again").focus(),
  });
}

$("again").onclick = () => startLabelling(labelled);
$("cancel").onclick = () => $("confirm").close();
$("filter").oninput = refresh;
$("leave").onclick = async () => {
  const left = labelled;
  await widget.close();
  labelled = null;
  showView("Streams");
  await refresh();
  cards.get(left)?.label.focus();
};
$("example").textContent = `curl --data-binary @photo.jpg "${at("predict", { stream: "gate" })}"`;

(async function keepRefreshing() {
  if (!document.hidden && labelled === null) await refresh();
  setTimeout(keepRefreshing, 2000);
})();
