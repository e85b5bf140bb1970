// Makes elements. Names reach the page only as text nodes and attribute values, never as markup.

const byId = (id) => document.getElementById(id);

function filled(made, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) made[name] = value;
    else made.setAttribute(name, value);
  }
  made.append(...children);
  return made;
}

const element = (tag, attributes, ...children) => filled(document.createElement(tag), attributes, children);
const shape = (tag, attributes, ...children) =>
  filled(document.createElementNS(byId("memory").namespaceURI, tag), attributes, children);

// Lets a long name, number or formula wrap after its punctuation, and not within a word.
const breakable = (text) => text.split(/(?<=[/.,*])(?![/*])/).flatMap((piece) => [piece, element("wbr", {})]);

// A text that is cut says so.
const keepStart = (text, length) => (text.length > length ? `${text.slice(0, length - 1)}…` : text);
const keepEnd = (text, length) => (text.length > length ? `…${text.slice(1 - length)}` : text);

// Gives `compute`'s last result again for as long as the arguments stay the same.
function remembered(compute) {
  let last = null;
  return (...keys) => {
    if (!last || keys.some((key, place) => key !== last.keys[place])) last = { keys, result: compute(...keys) };
    return last.result;
  };
}
