// One text with its cuts marked. A cut is never folded; a long stretch that was kept is.

const FOLDS_FROM = { characters: 1200, lines: 16 };
const LONG_CUT = 400; // characters
const AROUND_A_FOLD = { characters: 240, lines: 3 };
const CONTROLS = /(\x1b\[[0-9;?]*[A-Za-z]|\r(?=[^\n]))/g;

// Offsets count characters as Python does, where an emoji is one and not two.
const charactersOf = (text) => (/[\ud800-\udfff]/.test(text) ? Array.from(text) : text);
const lengthOf = (text) => charactersOf(text).length;
const joined = (characters) => (Array.isArray(characters) ? characters.join("") : characters);

// A browser draws a colour code as rubbish, and a lone carriage return as nothing.
function legible(text) {
  const code = (each) => element("span", each === "\r" ? "return" : "colour-code", each);
  return text.split(CONTROLS).map((each, n) => (n % 2 ? code(each) : each));
}

// A mark on nothing but colour codes and line ends would not be seen, so it spells them out.
function mark(tag, text) {
  const node = element(tag, "", legible(text));
  const isUnseen = text.length < LONG_CUT && !/[^\r\n]/.test(text.replaceAll(CONTROLS, ""));
  if (isUnseen) node.dataset.spelt = JSON.stringify(text).slice(1, -1).replaceAll("\\u001b", "\\e");
  return node;
}

function keptStretch(text) {
  const lines = text.split("\n");
  if (text.length < FOLDS_FROM.characters && lines.length < FOLDS_FROM.lines) return legible(text);
  const all = charactersOf(text);
  const room = (some) => Math.min(lengthOf(some.join("\n")) + 1, AROUND_A_FOLD.characters);
  const start = room(lines.slice(0, AROUND_A_FOLD.lines));
  const end = all.length - room(lines.slice(-AROUND_A_FOLD.lines - 1)) + 1;
  const more = element("button", "fold", `Show ${plural(end - start, "more kept character")}`);
  more.type = "button";
  more.onclick = () => {
    more.parentElement.focus({ preventScroll: true });
    more.replaceWith(...legible(joined(all.slice(start, end))));
  };
  return [...legible(joined(all.slice(0, start))), more, ...legible(joined(all.slice(end)))];
}

// Each edit is [start, end, added].
function markedText(text, edits) {
  const all = charactersOf(text);
  const nodes = [];
  let position = 0;
  for (const [start, end, added] of edits) {
    nodes.push(keptStretch(joined(all.slice(position, start))));
    const cut = end > start && mark("del", joined(all.slice(start, end)));
    const put = added && mark("ins", added);
    // Behind a long cut, what stands in for it would be out of sight.
    nodes.push(...(end - start > LONG_CUT ? [put, cut] : [cut, put]));
    position = end;
  }
  nodes.push(keptStretch(joined(all.slice(position))));
  const node = element("pre", "marked", nodes.flat());
  node.tabIndex = 0; // a long one scrolls
  return node;
}
