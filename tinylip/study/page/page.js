"use strict";
const all = (selector) => [...document.querySelectorAll(selector)];
const byId = (id) => document.getElementById(id);
const steps = all(".step");
const nodeOf = (step) => byId(`node-${step.dataset.result}`);
const receiversOf = (step) =>
  step.dataset.receivers.split(" ").filter(Boolean).map((id) => byId(`node-${id}`));
const sourceOf = (link) => document.querySelector(link.getAttribute("href"));
let current = 0;

// Scrolls one pane only: scrollIntoView would also move a notebook that holds this page.
function reveal(pane, element, fraction) {
  const offset = element.getBoundingClientRect().top - pane.getBoundingClientRect().top;
  pane.scrollTop += offset - pane.clientHeight * fraction;
}

function show(number) {
  current = Math.max(0, Math.min(steps.length - 1, number));
  const step = steps[current];
  for (const element of all(".current, .receiving, .reached")) {
    element.classList.remove("current", "receiving", "reached");
  }
  for (const done of steps.slice(0, current)) {
    for (const node of [nodeOf(done), ...receiversOf(done)]) node.classList.add("reached");
  }
  for (const node of receiversOf(step)) node.classList.add("receiving");
  for (const edge of all(".edge:not(.constant)")) {
    if (Number(edge.dataset.step) < current) edge.classList.add("reached");
    if (Number(edge.dataset.step) === current) edge.classList.add("current");
  }
  step.classList.add("current");
  nodeOf(step).classList.add("current");
  const link = step.querySelector("a");
  if (link) sourceOf(link).classList.add("current");
  reveal(byId("graph"), nodeOf(step), 0.55);
  byId("slider").value = current + 1;
  byId("position").textContent = `Step ${current + 1} of ${steps.length}`;
  byId("previous").disabled = current === 0;
  byId("next").disabled = current === steps.length - 1;
}

byId("previous").onclick = () => show(current - 1);
byId("next").onclick = () => show(current + 1);
byId("slider").oninput = (event) => show(event.target.value - 1);
steps.forEach((step, number) => (nodeOf(step).onclick = () => show(number)));
for (const link of all(".step a")) {
  link.onclick = (event) => {
    event.preventDefault();
    reveal(document.querySelector("main"), sourceOf(link), 0);
  };
}
document.onkeydown = (event) => {
  const targets = { ArrowLeft: current - 1, ArrowRight: current + 1, Home: 0, End: steps.length };
  if (event.key in targets && !event.altKey && !event.metaKey) {
    event.preventDefault();
    show(targets[event.key]);
  }
};
document.body.classList.add("scripted"); // without scripts, the page lists every step
show(0);
