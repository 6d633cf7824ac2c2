// The page of `attent label`: the widget, and what to do after it.
import { labelling } from "./labelling.js";

const $ = (id) => document.getElementById(id);
let latest = null;

function showNext(isFinished) {
  const given = latest.images.filter((image) => image.label).length;
  $("summary").textContent =
    `You have answered ${given} of ${latest.images.length} images. The labels are saved in ${latest.path}.` +
    (isFinished ? " You can close this page." : " Press Finish to get your terminal back.");
  $("command").textContent = latest.command;
  $("next").hidden = !isFinished && given < latest.images.length;
}

const widget = labelling($("labelling"), {
  load: () => fetch("state"),
  save: (given) => fetch("label", { method: "POST", body: JSON.stringify(given) }),
  onState(state) {
    latest = state;
    showNext(false);
  },
  onComplete: () => $("finish").focus(),
});

$("finish").onclick = async () => {
  await widget.close();
  await fetch("finish", { method: "POST" }).catch(() => {});
  $("finish").hidden = $("labelling").hidden = true;
  document.querySelector("h1").textContent = "Finished";
  showNext(true);
};
