// What both pages are built from.
const data = JSON.parse(document.getElementById('data').textContent);

// Names come from the recorded host, so they only ever go in as text.
function add(parent, tag, text = '', attributes = {}) {
  const inSvg = tag === 'svg' || parent instanceof SVGElement;
  const node = inSvg ? document.createElementNS('http://www.w3.org/2000/svg', tag) : document.createElement(tag);
  node.textContent = text;
  for (const [name, value] of Object.entries(attributes)) node.setAttribute(name, value);
  return parent.appendChild(node);
}

const count = number => Math.round(number).toLocaleString('en-US');

function time(ns, resolution = 1) {
  if (ns > 0 && ns < resolution) return '<' + time(resolution);
  const step = 10 ** Math.floor(Math.log10(resolution * 3));
  const [unit, name] = [[1e9, 's'], [1e6, 'ms'], [1e3, 'us'], [0, 'ns']].find(([least]) => ns >= least);
  return Number((Math.round(ns / step) * step / (unit || 1)).toPrecision(3)) + name;
}

// Times of day are shown as the host had them, wherever the page is read.
const moment = iso => `${iso.slice(0, 10)} ${iso.slice(11, 19)} UTC${iso.slice(23).replace('+00:00', '')}`;
const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? '' : 's'}`;

// Returns the rows below the headings.
function table(parent, headings, textColumns, rows) {
  const node = add(parent, 'table');
  return [headings, ...rows].map((cells, row) => {
    const line = add(node, 'tr');
    cells.forEach((cell, i) => add(line, row ? 'td' : 'th', cell, textColumns.includes(i) ? {class: 'text'} : {}));
    return line;
  }).slice(1);
}

// Draws its content only once it is opened.
function disclose(parent, title, isOpen, draw) {
  const node = add(parent, 'details', '', {class: 'exit'});
  add(node, 'summary', title);
  node.open = isOpen;
  if (isOpen) draw(add(node, 'section'));
  else node.addEventListener('toggle', () => draw(add(node, 'section')), {once: true});
}
