// What every other script builds with. A page joins them all into one.
// Everything that an agent, a miner or a task wrote reaches the page as a text node.
"use strict";

const $ = (id) => document.getElementById(id);
const root = document.documentElement;

// Children that are false, null or empty are left out, so `condition && child` may be passed.
function element(tag, className, ...children) {
  const node = document.createElement(tag);
  if (className) node.className = className;
  for (const child of children.flat()) if (child) node.append(child);
  return node;
}

const number = (value) => (value === null ? "unknown" : value.toLocaleString("en-US"));
const plural = (count, noun) => `${number(count)} ${noun}${count === 1 ? "" : "s"}`;
const quiet = (text) => element("span", "quiet", text);
const empty = (text) => [element("p", "empty", text)];
const fact = ([name, value]) =>
  element("div", "", element("dt", "", name), element("dd", "", value));

// The content is built on first opening, which keeps long attempts quick.
function box(title, aside, open, content, className = "") {
  const node = element("details", `box ${className}`, element("summary", "", title, quiet(aside)));
  const fill = () => {
    const isFilled = node.children.length > 1;
    if (!isFilled) node.append(...[content()].flat().filter(Boolean));
  };
  node.addEventListener("toggle", fill);
  if (open) fill();
  node.open = open;
  return node;
}
