// The distance explorer. A task is its position in the table. A subject is no task, one, or the two ends of an edge.

const MOST_UPRIGHT = 12;
const MOST_WITH_ALL_EDGES = 20;
const LEAST_RADIUS = 75;
const LEAST_HEAT_MAP = 200;
const ROW_HEIGHT = 22;

function steps(path) {
  return path.slice(1).map((to, index) => [path[index], to]);
}

function edgesAmong(tasks, directed) {
  return tasks.flatMap((from) => tasks.filter((to) => (directed ? to !== from : to > from)).map((to) => [from, to]));
}

function distanceToSegment([x, y], [x1, y1], [x2, y2]) {
  const [dx, dy] = [x2 - x1, y2 - y1];
  const along = clamp(((x - x1) * dx + (y - y1) * dy) / (dx * dx + dy * dy), 0, 1);
  return Math.hypot(x - x1 - along * dx, y - y1 - along * dy);
}

// The tasks' places on a circle, and the arcs between them. A directed graph bends them, so that both ways show.
function circle(count, size, labelWidth, directed) {
  const upright = count <= MOST_UPRIGHT;
  const radius = Math.min(170, size / 2 - labelWidth - 20);
  const height = 2 * (radius + (upright ? 34 : labelWidth + 20));
  const angle = (task) => 2 * Math.PI * (task / count - 0.25);
  const place = (task, further = 0) => [
    size / 2 + (radius + further) * Math.cos(angle(task)),
    height / 2 + (radius + further) * Math.sin(angle(task)),
  ];

  function along([from, to], share) {
    const [[x1, y1], [x2, y2]] = [place(from), place(to)];
    const bend = directed ? 0.25 * share * (1 - share) : 0;
    return [x1 + (x2 - x1) * share + (y2 - y1) * bend, y1 + (y2 - y1) * share - (x2 - x1) * bend];
  }

  const outline = (edge) => Array.from({ length: 9 }, (_, index) => along(edge, index / 8));
  const arc = (edge, look) => svg("polyline", { points: outline(edge).join(" "), fill: "none", ...look });

  function head(edge, length, fill) {
    const [[x, y], [nextX, nextY]] = [along(edge, 0.7), along(edge, 0.71)];
    const angle = Math.atan2(nextY - y, nextX - x);
    const [cos, sin] = [length * Math.cos(angle), length * Math.sin(angle)];
    const corner = ([ahead, aside]) => [x + ahead * cos - aside * sin, y + ahead * sin + aside * cos];
    return svg("path", { d: `M${[[1, 0], [-1, 0.8], [-1, -0.8]].map(corner).join(" ")}Z`, fill });
  }

  function label(task, words) {
    const [x, y] = place(task, 18);
    const across = Math.cos(angle(task));
    const side = across >= 0 ? "start" : "end";
    if (upright && Math.abs(across) < 0.01) return text(x, y + 5 * Math.sin(angle(task)), "middle", words);
    const turn = upright ? 0 : (angle(task) * 180) / Math.PI + (across >= 0 ? 0 : 180);
    return text(x, y, side, words, { transform: `rotate(${turn} ${x} ${y})` });
  }

  function nearest(point, edges) {
    const gaps = edges.map((edge) => Math.min(...steps(outline(edge)).map((ends) => distanceToSegment(point, ...ends))));
    const least = Math.min(...gaps);
    return least < 6 ? edges[gaps.indexOf(least)] : null;
  }

  return { height, radius, place, outline, arc, head, label, nearest };
}

function createView(root, setting, kernel) {
  const { names, labels, colours, ramp, measures, goals } = setting;
  const tasks = names.map((_, task) => task);
  const reading = html("div", { class: "taskorder-reading" });
  let scene, measure, highlighters;
  let hovered = [];
  let pressed = [];

  const shade = ([from, to]) => ramp[measure.shades[from][to]];
  const keptEdges = () => edgesAmong(tasks.filter((task) => scene.kept[task]), measure.directed);
  const touching = (subject) => edgesAmong(tasks, measure.directed).filter((edge) =>
    subject.length === 2
      ? subject.every((task) => edge.includes(task))
      : edge.includes(subject[0]) && edge.every((task) => scene.kept[task]),
  );

  function highlight() {
    const subject = hovered.length ? hovered : scene.picked;
    for (const highlighter of highlighters) highlighter(subject);
    const [task, other] = subject;
    const others = other === undefined ? tasks.filter((each) => each !== task) : [other];
    const both = (each) => [named(setting, each), digits(measure.distances[task][each]), digits(measure.distances[each][task])];
    reading.replaceChildren(
      subject.length
        ? table([named(setting, task), "from it", "to it"], others.map(both))
        : caption("Point at a task, an edge or a cell to read its distances both ways."),
    );
  }

  function hover(subject) {
    if (String(subject) === String(hovered)) return;
    hovered = subject;
    highlight();
  }

  // A menu's first entry is no task.
  function pick(subject) {
    const [task = -1, other = -1] = String(subject) === String(scene.picked) ? [] : subject;
    kernel.set({ task: task + 1, other: other + 1 });
  }

  function pointable(element, subjectAt) {
    const onpointermove = (event) => {
      const subject = subjectAt(event);
      element.style.cursor = subject.length ? "pointer" : "";
      hover(subject);
    };
    // A click's own position is rounded, and could be nearer to another edge.
    const onpointerdown = (event) => (pressed = subjectAt(event));
    return filled(element, { onpointermove, onpointerdown, onclick: () => pick(pressed), onpointerleave: () => hover([]) }, []);
  }

  const pinsOf = (task) => ["first", "last"].filter((end) => scene[end] === task + 1);

  function node(task, layout) {
    const [cx, cy] = layout.place(task);
    const r = Math.min(8, (2.2 * layout.radius) / tasks.length) * (task === scene.path?.[0] ? 1.45 : 1);
    const step = (by) => () => focusOn(root, `task ${(task + by + tasks.length) % tasks.length}`);
    const choose = () => pick([task]);
    const moves = { ArrowRight: step(1), ArrowDown: step(1), ArrowLeft: step(-1), ArrowUp: step(-1) };
    const attributes = {
      class: scene.kept[task] ? "node" : "node dropped",
      role: "button",
      "aria-label": `task ${names[task]}`,
      "aria-pressed": String(scene.picked) === String(task),
      "data-task": task,
      "data-focus": `task ${task}`,
      tabindex: task === (scene.picked[0] ?? 0) ? 0 : -1,
    };
    const pins = pinsOf(task).join(", ");
    const onkeydown = keys({ ...moves, Enter: choose, " ": choose, Escape: () => pick([]) });
    return svg(
      "g",
      { onkeydown },
      svg("title", {}, names[task]),
      svg("circle", { cx, cy, r, fill: colours[task], stroke: colours[task], ...attributes }),
      filled(layout.label(task, labels[task]), { "data-task": task, class: scene.kept[task] ? null : "dropped" }, []),
      pins && text(...layout.place(task, -26), "middle", pins, { class: "pin" }),
    );
  }

  function graph(size) {
    const layout = circle(tasks.length, size, widest(labels, root), measure.directed);
    const path = steps(scene.path ?? []);
    const others = tasks.length <= MOST_WITH_ALL_EDGES ? keptEdges() : [];
    const arcs = paths(others, (edge) => ({ stroke: shade(edge) }), (edge) => `M${layout.outline(edge).join(" ")}`);
    const faint = svg("g", { fill: "none", "stroke-width": 1.3 }, arcs);
    const bold = svg("g", { class: "path awaited" }, path.map((edge) => [
      layout.arc(edge, { class: "border", "stroke-width": 6 }),
      layout.arc(edge, { stroke: scene.colour, "stroke-width": 3 }),
      layout.head(edge, 6, scene.colour),
    ]));
    const lit = svg("g", { class: "lit" });
    highlighters.push((subject) => {
      faint.setAttribute("stroke-opacity", Math.min(0.8, 4.5 / tasks.length) / (subject.length ? 3 : 1));
      // The path stays on top of a task's edges, to show what pinning that task does.
      bold.setAttribute("opacity", subject.length === 2 ? 0.4 : 1);
      bold[subject.length === 2 ? "after" : "before"](lit);
      const edges = touching(subject).map((edge) => [
        layout.arc(edge, { stroke: shade(edge), "stroke-width": subject.length === 2 ? 3.5 : 2 }),
        measure.directed && layout.head(edge, 4.5, shade(edge)),
      ]);
      const rings = subject.map((task) => layout.place(task)).map(([cx, cy]) => svg("circle", { cx, cy, r: 14, class: "ring" }));
      lit.replaceChildren(svg("g", {}, edges, rings));
    });
    const drawn = picture("distance graph", size, layout.height, faint, bold, lit, tasks.map((task) => node(task, layout)));
    return pointable(drawn, (event) => {
      if (event.target.dataset.task) return [Number(event.target.dataset.task)];
      const point = pointerIn(drawn, event);
      const near = tasks.find((task) => Math.hypot(...layout.place(task).map((each, axis) => each - point[axis])) < 12);
      if (near !== undefined) return [near];
      return layout.nearest(point, [...path, ...touching(scene.picked), ...others]) ?? [];
    });
  }

  function heatMap(size) {
    const labelWidth = widest(labels, root);
    const left = labelWidth + 8;
    const cell = Math.min(56, (Math.min(size - left, 330 + 2 * tasks.length) - 4) / tasks.length);
    const side = cell * tasks.length;
    const slanted = labelWidth > cell - 4;
    const box = (from, to, down, across, look) =>
      svg("rect", { x: left + to * cell, y: 2 + from * cell, width: across * cell, height: down * cell, ...look });
    const middle = (task) => (task + 0.5) * cell;

    const cells = paths(
      edgesAmong(tasks, true),
      ([from, to]) => ({ fill: shade([from, to]), "fill-opacity": scene.kept[from] && scene.kept[to] ? null : 0.15 }),
      ([from, to]) => rectangle(left + to * cell, 2 + from * cell, cell, cell),
    );
    const dots = steps(scene.path ?? []).map(([from, to]) =>
      svg("circle", { cx: left + middle(to), cy: 2 + middle(from), r: Math.min(6, cell / 3), fill: scene.colour, stroke: "white" }),
    );
    const written = tasks.filter((task) => task % Math.ceil(FONT_SIZE / cell) === 0).map((task) => {
      const [x, y] = [left + middle(task), side + 12];
      const look = { "data-task": task, class: scene.kept[task] ? null : "dropped" };
      const turned = slanted ? { transform: `rotate(-60 ${x} ${y})` } : {};
      return titled(
        names[task],
        text(left - 5, 2 + middle(task), "end", labels[task], look),
        text(x, y, slanted ? "end" : "middle", labels[task], { ...look, ...turned }),
      );
    });
    const lit = svg("g", { class: "lit" });
    highlighters.push(([task, other]) => {
      const spans = other === undefined ? [[task, 0, 1, tasks.length], [0, task, tasks.length, 1]] : [[task, other, 1, 1], [other, task, 1, 1]];
      const outlines = (look) => spans.map((span) => box(...span, look));
      lit.replaceChildren(...(task === undefined ? [] : [...outlines({ class: "border", "stroke-width": 4 }), ...outlines({ class: "ring" })]));
    });

    const height = side + (slanted ? 0.87 * labelWidth + 20 : 24);
    const drawn = picture("heat map", size, height, svg("g", { class: "cells" }, cells), svg("g", { class: "awaited" }, dots), written, lit);
    return pointable(drawn, (event) => {
      if (event.target.dataset.task) return [Number(event.target.dataset.task)];
      const [x, y] = pointerIn(drawn, event);
      const ends = [Math.floor((y - 2) / cell), Math.floor((x - left) / cell)];
      return ends.every((task) => task in tasks) ? [...new Set(ends)] : [];
    });
  }

  function colourBar() {
    const bar = html("div", { style: `height: 8px; background: linear-gradient(to right, ${ramp})` });
    return html("div", { class: "taskorder-colour-bar" }, bar, html("div", {}, measure.ticks.map((tick) => html("span", {}, digits(tick, 3)))));
  }

  function actions() {
    const [task, other] = scene.picked;
    if (!kernel.live) return null;
    if (task === undefined || other !== undefined) return html("div", { class: "taskorder-actions" }, caption("Click a task to pin or drop it."));
    const unpinned = Object.fromEntries(pinsOf(task).map((end) => [end, 0]));
    const action = (words, focus, changes) => button(words, () => kernel.set({ ...unpinned, ...changes }), { "data-focus": focus });
    const pin = (end) =>
      end in unpinned ? action(`Unpin ${end}`, end, {}) : action(`Pin ${end}`, end, { [end]: task + 1, [`keep ${task}`]: true });
    const keep = action(scene.kept[task] ? "Drop" : "Keep", "keep", { [`keep ${task}`]: !scene.kept[task] });
    return html("div", { class: "taskorder-actions" }, named(setting, task), pin("first"), pin("last"), keep);
  }

  function controls() {
    const taskMenus = { first: "pin first", last: "pin last", task: "inspect", other: "edge to" };
    const again = button("New random path", () => kernel.set({ again: true }));
    const checkBox = (task) => {
      const box = html("input", { type: "checkbox", onchange: () => kernel.set({ [`keep ${task}`]: box.checked }) });
      const show = (next) => (box.checked = next[`keep ${task}`]);
      return Object.assign(html("label", { title: names[task] }, box, named(setting, task)), { show });
    };
    return [
      [menu(kernel, "measure", "measure", measures.map(({ name }) => name)), menu(kernel, "goal", "path", goals), again],
      Object.entries(taskMenus).map(([name, words]) => menu(kernel, name, words, ["–", ...labels], ["no task", ...names])),
      ["keep", ...tasks.map(checkBox)],
    ];
  }

  function draw(next, width) {
    const picked = [...new Set([next.task - 1, next.other - 1])].filter((task) => task >= 0);
    scene = { ...next, picked, kept: tasks.map((task) => next[`keep ${task}`]) };
    measure = measures[scene.measure];
    highlighters = [];
    // Long labels widen the graph, and one that can't fit scrolls sideways.
    const labelWidth = widest(labels, root);
    const across = (radius) => Math.ceil(2 * (radius + labelWidth + 20));
    const least = across(LEAST_RADIUS);
    const left = clamp(across(clamp(11 * tasks.length, LEAST_RADIUS, 130)), columnWidth(width), width);
    const drawn = width < least ? html("div", { style: "overflow-x: auto" }, graph(least)) : graph(left);
    const isStacked = width - left - GAP < labelWidth + LEAST_HEAT_MAP;
    const size = Math.min(500, isStacked ? width : width - left - GAP);
    // The table must not push away a heat map under it, at which the pointer may be.
    const rows = isStacked ? tasks.length : Math.min(tasks.length, MOST_UPRIGHT);
    reading.style.minHeight = `${ROW_HEIGHT * rows + 6}px`;
    const mark = { at: scene.length, stroke: scene.colour, "stroke-width": 3 };
    const lengths = scene.path && awaited(histogram(scene.lengths, [mark], "lengths of the paths", size));
    redraw(
      root,
      scene.path && awaited(card(scene.title, { order: arrows(setting, scene.path), length: scene.standing })),
      row(
        column(left, drawn, actions(), reading),
        column(size, caption(`${measure.name}, from row to column`), heatMap(size), colourBar(), lengths),
      ),
    );
    highlight();
  }

  // The keyboard points at the task that has the focus.
  root.addEventListener("focusin", ({ target }) => target.matches(".node:focus-visible") && hover([Number(target.dataset.task)]));
  root.addEventListener("focusout", ({ target }) => target.matches(".node") && hover([]));
  return { controls: kernel.live ? controls() : [], draw };
}
