// The labelling widget. It shows one image at a time, and saves each label at once.
//
// `load()` and `save({image, label, was, is_new})` each give a response with the whole state:
//   classes     each class's label
//   images      {id, file, picture, small, label, shown, likeliest}. `label` is as it is stored,
//               `shown` is its class's label, and `likeliest` has places in `classes`
//   examples    the addresses of some pictures, by a class's label
//   cannotTell  the label of an image that shows no class clearly
// A status of 409 says that another page has changed that label. Other failures have {error}.
import { make } from "./elements.js";

const MOST_FOUND = 8;
const isNarrow = () => matchMedia("(max-width: 46rem)").matches; // where the image covers what scrolls
const fold = (text) => text.normalize("NFKC").toLowerCase().replace(/[\s_-]+/g, " ").trim();

export function labelling(root, { load, save, onState = () => {}, onComplete = () => {} }) {
  let state = null, currentId = null, saving = null, isShown = false, isClosed = false, picked = 0;
  const history = [];
  const place = () => state.images.findIndex((image) => image.id === currentId);
  const current = () => state.images[place()];

  // The second click of a double click would land on the next image.
  const button = (attributes, action, ...children) =>
    make("button", { type: "button", onclick: (event) => event.detail > 1 || action(), ...attributes }, ...children);
  const key = (name) => make("kbd", { "aria-hidden": "true" }, name);

  const picture = make("img", { id: "picture", onload: () => (isShown = true), onerror: failedToShow });
  const enlarged = make("img", { alt: "" });
  const dialog = make("dialog", { "aria-label": "The image, enlarged", onclick: () => dialog.close() }, enlarged);
  const caption = make("figcaption", { class: "note" });
  const progress = make("p", { id: "progress" });
  const message = make("p", { id: "message", role: "status" });
  const choices = make("div", { id: "choices", role: "group", "aria-label": "The likeliest classes" });
  const found = make("div", { id: "found", role: "listbox", "aria-label": "Classes" });
  const search = make("input", {
    id: "search", type: "search", role: "combobox", autocomplete: "off", maxlength: 200, "aria-controls": "found",
    "aria-label": "Search all classes, or name a new one", placeholder: "Search all classes, or name a new one ( / )",
    oninput: () => showFound(0), onkeydown: onSearchKey,
  });
  const undoButton = button({ id: "undo" }, undo, key("U"), "Undo");
  const strip = make("div", { id: "strip", role: "group", "aria-label": "All the images" });
  root.classList.add("labelling");
  root.replaceChildren(
    progress,
    make("figure", {}, button({ id: "enlarge", "aria-label": "Enlarge the image" }, enlarge, picture), caption),
    make("div", { class: "side" }, message, search, found, choices, make("div", { class: "moves" },
      undoButton,
      button({ id: "back" }, () => move(-1), key("←"), "Back"),
      button({ id: "skip" }, () => move(1), key("→"), "Next"),
      button({}, enlarge, key("Z"), "Enlarge"))),
    strip, dialog,
  );

  function say(text, isProblem = false) {
    message.textContent = text;
    message.className = isProblem ? "problem" : "note";
  }

  function failedToShow() {
    isShown = true;
    say("This image cannot be shown. If the server is still running, choose “Cannot tell”.", true);
  }

  function enlarge() {
    if (dialog.open) return dialog.close();
    enlarged.src = picture.src;
    dialog.showModal();
  }

  async function request(call) {
    let response, answer;
    try {
      response = await call();
      answer = await response.json();
    } catch {
      return say("The server does not answer, so nothing new was saved. Start it again, and open its new address.", true);
    }
    if (answer.error) return say(`Nothing new was saved: ${answer.error}.`, true);
    state = answer;
    if (!current()) currentId = (state.images.find((image) => !image.label) ?? state.images[0])?.id;
    onState(state);
    show();
    if (response.ok) return true;
    say(`Another page has just labelled this image “${current().shown}”. Choose again to replace that.`, true);
  }

  // One request at a time, so that an older state never replaces a newer one.
  async function inTurn(call) {
    const before = saving, mine = (saving = (async () => (await before, request(call)))());
    const isDone = await mine;
    if (saving === mine) saving = null;
    return isDone;
  }

  let isLabelling = false;
  async function give(label, isNew = false) {
    if (isLabelling || !isShown) return; // a label must be of an image that the user has seen
    isLabelling = true;
    const { id, label: was, file } = current();
    const isSaved = await inTurn(() => save({ image: id, label, was, is_new: isNew }));
    isLabelling = false;
    if (!isSaved) return;
    const labelled = state.images.find((image) => image.id === id);
    if (labelled) history.push({ image: id, label: was, was: labelled.label });
    say(`Saved “${labelled?.shown ?? label}” for ${file}.`);
    const from = Math.max(place(), 0);
    const open = [...state.images.slice(from), ...state.images].find((image) => !image.label);
    goTo(open?.id ?? currentId);
    if (!open) onComplete();
  }

  async function undo() {
    if (isLabelling || !history.length) return;
    isLabelling = true;
    const last = history.pop();
    goTo(last.image);
    if (await inTurn(() => save(last))) say("The last label is undone.");
    isLabelling = false;
  }

  function move(step) {
    if (!isLabelling) goTo(state.images[place() + step]?.id ?? currentId);
  }

  function goTo(id) {
    currentId = id;
    search.value = "";
    search.blur();
    show();
    if (message.getBoundingClientRect().top < picture.getBoundingClientRect().bottom - 1 && isNarrow()) progress.scrollIntoView();
  }

  function choice(label, text, attributes, shortcut) {
    const own = current().small;
    const examples = (Object.hasOwn(state.examples, label) ? state.examples[label] : [])
      .filter((src) => src !== own).slice(0, 3).map((src) => make("img", { src, alt: "" }));
    const parts = [...(shortcut ? [key(shortcut)] : []), make("span", {}, text), ...examples];
    return button({ class: "choice", ...attributes }, () => give(label, "data-new" in attributes), ...parts);
  }

  function show() {
    const image = current();
    root.hidden = !image;
    if (!image) return;
    const given = state.images.filter((each) => each.label).length;
    progress.textContent = `Image ${place() + 1} of ${state.images.length}. ${given} labelled.`;
    if (picture.getAttribute("src") !== image.picture) {
      isShown = false;
      Object.assign(picture, { src: image.picture, alt: image.file });
    }
    caption.textContent = image.file + (image.label ? `, labelled “${image.shown}”` : "");

    const focused = [...choices.children].indexOf(document.activeElement);
    const keyed = (label, text, shortcut) =>
      choice(label, text, { "aria-pressed": image.shown === label, "aria-keyshortcuts": shortcut }, shortcut);
    choices.replaceChildren(
      ...image.likeliest.map((n, order) => keyed(state.classes[n], state.classes[n], `${order + 1}`)),
      keyed(state.cannotTell, "Cannot tell", "0"),
    );
    choices.children[focused]?.focus();
    undoButton.disabled = !history.length;
    showFound(0);
    showStrip();
  }

  function showStrip() {
    const ids = state.images.map((image) => image.id).join();
    if (strip.dataset.ids !== ids) {
      strip.dataset.ids = ids;
      strip.replaceChildren(...state.images.map(({ id, small }) =>
        button({ tabindex: -1 }, () => isLabelling || goTo(id), make("img", { src: small, alt: "", loading: "lazy" }), make("span"))));
    }
    state.images.forEach((image, n) => {
      const thumbnail = strip.children[n];
      thumbnail.lastChild.textContent = image.shown || "–";
      thumbnail.setAttribute("aria-label", `Image ${n + 1}: ${image.shown || "no label"}`);
      thumbnail.setAttribute("aria-current", image.id === currentId);
    });
  }

  function showFound(pick) {
    const typed = search.value.trim(), wanted = fold(typed);
    const rank = (label) => {
      const names = fold(label).split(", ");
      return names.includes(wanted) ? 0 : names.some((name) => name.startsWith(wanted)) ? 1 : 2;
    };
    const matches = wanted ? state.classes.filter((label) => fold(label).includes(wanted)) : [];
    matches.sort((a, b) => rank(a) - rank(b));
    const options = matches.slice(0, MOST_FOUND).map((label) => choice(label, label, {}));
    if (wanted && !matches.some((label) => rank(label) === 0)) {
      options.push(choice(typed, `Add the new class “${typed}”`, { "data-new": "" }));
    }
    picked = Math.max(Math.min(pick, options.length - 1), 0);
    options.forEach((option, n) => {
      Object.assign(option, { id: `found-${n}`, role: "option", tabIndex: -1, ariaSelected: n === picked });
    });
    found.replaceChildren(...options);
    choices.classList.toggle("searching", Boolean(wanted));
    search.ariaExpanded = options.length > 0;
    search.setAttribute("aria-activedescendant", options[picked]?.id ?? "");
  }

  function onSearchKey(event) {
    const step = { ArrowDown: 1, ArrowUp: -1 }[event.key];
    if (event.isComposing || !(step || ["Enter", "Escape"].includes(event.key))) return;
    event.preventDefault();
    if (step) showFound(picked + step);
    else if (event.key === "Escape") goTo(currentId);
    else if (!event.repeat) found.children[picked]?.click();
  }

  function onKey(event) {
    const isTyping = event.target.matches("input, textarea, select");
    if (!state || isClosed || isTyping || root.hidden || event.altKey) return;
    const name = event.key.toLowerCase(), hasControl = event.ctrlKey || event.metaKey;
    const byNumber = name === "0" ? choices.lastChild : [...choices.children].slice(0, -1)[name - 1];
    const action = hasControl ? name === "z" && undo : {
      z: enlarge, u: undo, "/": () => search.focus(), arrowleft: () => move(-1), arrowright: () => move(1),
    }[name] ?? (byNumber && (() => byNumber.click()));
    // A held key would label every image, and so would a held Enter on a button.
    if (action || (event.repeat && name === "enter")) event.preventDefault();
    if (!action || (event.repeat && !name.startsWith("arrow"))) return;
    if (dialog.open && action !== enlarge) dialog.close();
    action();
  }

  const refresh = () => isClosed || inTurn(load);
  document.addEventListener("keydown", onKey);
  document.addEventListener("visibilitychange", () => document.hidden || refresh());
  say("Choose its class with a click or a number key. Each label is saved at once.");
  refresh();
  return { refresh, close: () => ((isClosed = true), saving) };
}
