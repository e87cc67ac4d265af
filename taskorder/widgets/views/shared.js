// What every view uses: elements, labels, axes, dragging, and the two ways to be shown.
// One view's file follows this one, and defines `createView(root, setting, kernel)`. That returns its rows of
// `controls`, and `draw(scene, width)`. A view never changes a scene itself: it calls `kernel.set(changes)`.

const FONT_SIZE = 12;
const GAP = 20;
const TICK_SPACING = 30; // or a chart's left axis could have one tick, and so no scale
const PATIENCE_MS = 150; // so that a prompt answer makes nothing flicker

// Elements. A child that is a string becomes a text node, so a task's name is never read as HTML.

function filled(element, attributes, children) {
  for (const [name, value] of Object.entries(attributes)) {
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (value != null) element.setAttribute(name, value);
  }
  element.append(...children.flat(Infinity).filter((child) => child != null && child !== false));
  return element;
}

function html(tag, attributes = {}, ...children) {
  return filled(document.createElement(tag), attributes, children);
}

function svg(tag, attributes = {}, ...children) {
  return filled(document.createElementNS("http://www.w3.org/2000/svg", tag), attributes, children);
}

function text(x, y, anchor, words, attributes = {}) {
  return svg("text", { x, y, "text-anchor": anchor, dy: "0.35em", ...attributes }, words);
}

function line(x1, y1, x2, y2, attributes = {}) {
  return svg("line", { x1, y1, x2, y2, stroke: "currentColor", ...attributes });
}

// One path for all the shapes that look alike. The browser takes too long over a thousand elements.
function paths(items, lookOf, outlineOf) {
  return [...Map.groupBy(items, (item) => JSON.stringify(lookOf(item)))].map(([look, alike]) =>
    svg("path", { d: alike.map(outlineOf).join(""), ...JSON.parse(look) }),
  );
}

function rectangle(x, y, width, height) {
  return `M${x} ${y}h${width}v${height}h${-width}Z`;
}

function picture(label, width, height, ...children) {
  return svg("svg", { role: "group", "aria-label": label, width, height }, children);
}

function column(width, ...children) {
  return html("div", { style: `width: ${width}px` }, children);
}

function row(...children) {
  return html("div", { class: "taskorder-row" }, children);
}

// What only the kernel can compute, and so fades while its answer is late.
function awaited(...children) {
  return html("div", { class: "awaited" }, children);
}

function caption(words) {
  return html("div", { class: "taskorder-caption" }, words);
}

function swatch(colour) {
  return html("span", { class: "taskorder-swatch", style: `background: ${colour}` });
}

// A task's colour and label, with its name for a tooltip. It is isolated, or two labels that are written from right to
// left would swap places.
function named({ names, labels, colours }, task) {
  return html("span", { class: "taskorder-name", title: names[task] }, swatch(colours[task]), html("bdi", {}, labels[task]));
}

function arrows(setting, order) {
  return order.map((task, place) => [place > 0 && " → ", named(setting, task)]);
}

function titled(words, ...children) {
  return svg("g", {}, svg("title", {}, words), children);
}

// A touch screen has no tooltips.
function nameKey(setting) {
  const { names = [], labels } = setting;
  const entry = (name, task) => name !== labels[task] && html("span", {}, named(setting, task), " = ", html("bdi", {}, name));
  return html("div", { class: "taskorder-key" }, names.map(entry));
}

function table(headings, rows) {
  const head = html("tr", {}, headings.map((heading) => html("th", { scope: "col" }, heading)));
  const body = rows.map(([name, ...cells]) =>
    html("tr", {}, html("th", { scope: "row" }, name), cells.map((cell) => html("td", {}, cell))),
  );
  return html("table", {}, html("thead", {}, head), html("tbody", {}, body));
}

function card(title, facts) {
  const lines = Object.entries(facts).map(([name, fact]) => html("div", {}, `${name}: `, fact));
  return html("div", { class: "taskorder-card" }, html("strong", {}, title), lines);
}

// Sizes and labels. Pictures are drawn at the width that there is, so their text never shrinks.

function columnWidth(width) {
  return Math.floor(Math.min(500, width >= 640 ? (width - GAP) / 2 : width));
}

const ruler = document.createElement("canvas").getContext("2d");

function widest(labels, root) {
  ruler.font = `${FONT_SIZE}px ${getComputedStyle(root).fontFamily}`;
  return Math.max(...labels.map((label) => ruler.measureText(label).width));
}

// A letter that no font has looks like a code that is no letter.
function hasFont(words) {
  const pen = html("canvas", { width: 16, height: 16 }).getContext("2d", { willReadFrequently: true });
  function drawn(letter) {
    pen.clearRect(0, 0, 16, 16);
    pen.fillText(letter, 2, 12);
    return pen.getImageData(0, 0, 16, 16).data.join();
  }
  const boxes = ["\u0378", "\u{10FFFF}"].map(drawn); // Firefox's box is wider for a longer code
  return [...new Set(words)].every((letter) => !boxes.includes(drawn(letter)));
}

// The setting, with Latin spellings for the names that this browser would draw as boxes.
function legible(setting) {
  if (!setting.spelt) return setting;
  const [whole, short] = setting.spelt;
  const boxed = setting.names.map((name, task) => name !== whole[task] && !hasFont(name));
  return {
    ...setting,
    names: setting.names.map((name, task) => (boxed[task] ? `${name} (${whole[task]})` : name)),
    labels: setting.labels.map((label, task) => (boxed[task] ? short[task] : label)),
  };
}

function clamp(value, low, high) {
  return Math.min(high, Math.max(low, value));
}

function digits(value, count = 4) {
  return String(Number(value.toPrecision(count))).replace(/^-/, "−");
}

// Axes.

function scale(low, high, from, to) {
  const place = (value) => from + ((value - low) / (high - low)) * (to - from);
  const invert = (pixel) => low + ((pixel - from) / (to - from)) * (high - low);
  return Object.assign(place, { low, high, from, to, invert });
}

function ticks({ low, high, from, to }, spacing, smallest = 0) {
  const rough = Math.max(smallest, (high - low) / Math.max(2, Math.abs(to - from) / spacing));
  const power = 10 ** Math.floor(Math.log10(rough));
  const step = power * [1, 2, 5, 10].find((factor) => factor * power >= rough * 0.999);
  const first = Math.ceil(low / step);
  return Array.from({ length: Math.floor(high / step) - first + 1 }, (_, index) => (first + index) * step);
}

function bottomAxis(x, y, title, values = ticks(x, 70)) {
  return [
    line(x.from, y, x.to, y, { opacity: 0.5 }),
    values.map((value) => [line(x(value), y, x(value), y + 4), text(x(value), y + 13, "middle", digits(value, 8))]),
    text((x.from + x.to) / 2, y + 29, "middle", title),
  ];
}

function leftAxis(x, y) {
  return ticks(y, TICK_SPACING).map((value) => [
    line(x.from, y(value), x.to, y(value), { opacity: 0.12 }),
    text(x.from - 5, y(value), "end", digits(value, 8)),
  ]);
}

function histogram({ counts, low, high }, marks, title, width) {
  const x = scale(low, high, 14, width - 14);
  const y = scale(0, Math.max(...counts), 70, 6);
  const step = (x.to - x.from) / counts.length;
  const outlines = counts.map((count, index) => rectangle(x.from + index * step, y(count), step - 1, y.from - y(count)));
  const bars = svg("path", { d: outlines.join(""), class: "bar" });
  const lines = marks.map(({ at, ...look }) => line(x(clamp(at, low, high)), 0, x(clamp(at, low, high)), y.from, look));
  return picture(title, width, 108, bars, lines, bottomAxis(x, y.from, title));
}

// The pointer and the keyboard.

function pointerIn(element, event) {
  const box = element.getBoundingClientRect();
  return [event.clientX - box.left, event.clientY - box.top];
}

// The root follows the pointer, because it outlives each drawing.
function drag(root, start, move, drop = () => {}) {
  if (start.button !== 0) return;
  const dragging = new AbortController();
  root.setPointerCapture(start.pointerId);
  root.addEventListener("pointermove", move, { signal: dragging.signal });
  for (const ending of ["pointerup", "pointercancel"]) {
    const end = () => {
      dragging.abort();
      drop();
    };
    root.addEventListener(ending, end, { signal: dragging.signal });
  }
}

// A handler for these keys. JupyterLab keeps its shortcuts on all others.
function keys(actions) {
  return (event) => {
    if (!Object.hasOwn(actions, event.key) || event.ctrlKey || event.metaKey) return;
    if (event.key === "Enter" && event.shiftKey) return;
    event.preventDefault();
    event.stopPropagation();
    actions[event.key](event);
  };
}

function focusOn(root, name) {
  root.querySelector(`[data-focus="${name}"]`)?.focus({ preventScroll: true });
}

// Replaces what `part` shows. The element with the same `data-focus` as before keeps the focus.
function redraw(part, ...children) {
  const focused = part.contains(document.activeElement) && document.activeElement.dataset.focus;
  part.replaceChildren(...children.flat().filter(Boolean));
  if (focused) focusOn(part, focused);
}

// Controls. They outlive each drawing, so an open menu stays open. Each has `show(scene)`, unless it is a button.

function menu(kernel, name, words, labels, names = labels) {
  const options = labels.map((label, index) => html("option", { title: names[index] }, label));
  const select = html("select", { "aria-label": words, onchange: () => kernel.set({ [name]: select.selectedIndex }) }, options);
  function show(scene) {
    if (select.selectedIndex !== scene[name]) select.selectedIndex = scene[name];
    select.title = names[scene[name]];
  }
  return Object.assign(html("label", {}, words, select), { show });
}

function button(words, onclick, attributes = {}) {
  return html("button", { type: "button", onclick, onkeydown: keys({ Enter: onclick }), ...attributes }, words);
}

// JupyterLab would take the arrows and letters for its shortcuts.
function keepKey(event) {
  const isShortcut = event.ctrlKey || event.metaKey || ["Enter", "Escape"].includes(event.key);
  if (!isShortcut) event.stopPropagation();
}

// Showing a view.

function mount(parent, firstSetting, kernel) {
  const setting = legible(firstSetting);
  const root = html("div");
  const { controls, draw } = createView(root, setting, kernel);
  const bars = controls.map((each) => html("div", { class: "taskorder-controls", onkeydown: keepKey }, each));
  const waiting = kernel.live && html("div", { class: "taskorder-waiting", role: "status" }, "Waiting for the kernel…");
  const error = html("div", { class: "taskorder-error awaited" });
  const frame = html("div", { class: "taskorder-view mathjax_ignore tex2jax_ignore" }, bars, waiting, error, root, nameKey(setting));
  parent.append(frame);
  let scene;
  let width = 0;

  function paint() {
    for (const control of controls.flat()) control.show?.(scene);
    error.replaceChildren(...(scene.error ? [html("div", { role: "alert" }, scene.error)] : []));
    if (width) draw(scene, width);
  }

  // A hidden view has no width, and isn't drawn.
  const observer = new ResizeObserver(() =>
    requestAnimationFrame(() => {
      if (frame.clientWidth === width) return;
      width = frame.clientWidth;
      paint();
    }),
  );
  observer.observe(frame);

  function show({ turn, answered, ...next }) {
    // To draw the same scene again could lose a click.
    if (JSON.stringify(scene) !== JSON.stringify(next)) {
      scene = next;
      paint();
    }
    if (frame.dataset.turn !== String(turn)) frame.dataset.turn = turn;
  }

  return { frame, show, close: () => observer.disconnect() };
}

// anywidget calls this once for each widget, however many outputs show it. They all show the kernel's latest scene,
// with the changes that it hasn't answered laid over it.
function liveWidget() {
  const views = new Set();
  let unanswered = [];
  let isLate = false;
  let lateness, saving;

  function refresh(model) {
    const scene = model.get("scene");
    unanswered = unanswered.filter(({ asked }) => asked > scene.answered);
    if (!unanswered.length) {
      clearTimeout(lateness);
      isLate = false;
    }
    for (const view of views) {
      view.show(Object.assign({}, scene, ...unanswered.map(({ changes }) => changes)));
      view.frame.setAttribute("aria-busy", isLate);
    }
  }

  function initialize({ model }) {
    model.on("change:scene", () => {
      refresh(model);
      clearTimeout(saving);
      saving = setTimeout(() => model.send({ settled: true }), 400);
    });
    return () => clearTimeout(saving);
  }

  function render({ model, el }) {
    function markLate() {
      isLate = true;
      refresh(model);
    }
    // A message leaves at once. A change to the model would be held back until the kernel had answered the last one.
    function set(changes) {
      if (!unanswered.length) lateness = setTimeout(markLate, PATIENCE_MS);
      const message = { asked: (unanswered.at(-1)?.asked ?? model.get("scene").answered) + 1, changes };
      unanswered.push(message);
      model.send(message);
      refresh(model);
    }
    const view = mount(el, model.get("setting"), { live: true, set });
    view.frame.classList.add("taskorder-live");
    views.add(view);
    refresh(model);
    return () => {
      views.delete(view);
      view.close();
    };
  }

  return { initialize, render };
}

// The saved copy calls this. It stays empty in a viewer where the style sheet couldn't hide the output before it.
function renderSaved(script, setting, scene) {
  const output = script.closest(".jp-OutputArea-child, .cell-output-display");
  if (!output) return;
  output.classList.add("taskorder-saved");
  const set = (changes) => view.show(Object.assign(scene, changes));
  const view = mount(script.parentElement, setting, { live: false, set });
  view.show(scene);
  view.frame.append(caption("This is a saved view. Run its cell in JupyterLab for all the controls."));
}
