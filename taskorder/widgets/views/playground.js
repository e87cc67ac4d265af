// The order playground. A task is its position in the list that the widget was given.

const CHART_HEIGHT = 220;
const NARROW = 520;

// The axes for scores by stage, with room on the right for a label at the end of each curve.
function scoreAxes(root, scores, stages, size, labels) {
  const known = scores.flat().filter((score) => score !== null);
  const height = Math.max(CHART_HEIGHT, 50 + (FONT_SIZE + 2) * labels.length);
  const y = scale(...padded(known), height - 38, 8);
  const left = widest(ticks(y, TICK_SPACING).map((tick) => digits(tick, 8)), root) + 8;
  const x = scale(0.8, stages + 0.2, left, size - widest(labels, root) - 22);
  const curve = (values, from, to, look) => {
    const points = values.flatMap((score, stage) => (score === null || stage < from || stage > to ? [] : [[x(stage + 1), y(score)]]));
    return svg("polyline", { points: points.join(" "), fill: "none", ...look });
  };
  const dot = (score, stage, look) => score !== null && svg("circle", { cx: x(stage + 1), cy: y(score), r: 4, ...look });

  // Labels keep the order of their curves' ends, a line apart.
  const ends = scores.map((values) => y(values.at(-1) ?? y.low));
  const places = [];
  let lowest = y.from + FONT_SIZE;
  [...ends.keys()].sort((a, b) => ends[b] - ends[a]).forEach((index, below) => {
    const highest = y.to + (FONT_SIZE + 2) * (ends.length - 1 - below);
    lowest = Math.max(highest, Math.min(ends[index], lowest - FONT_SIZE - 2));
    places[index] = lowest;
  });
  const ending = (index, stroke, look) => [
    line(x(stages), ends[index], x.to + 12, places[index], { stroke, opacity: 0.5 }),
    text(x.to + 14, places[index], "start", labels[index], look),
  ];
  return { height, curve, dot, ending, axes: [leftAxis(x, y), bottomAxis(x, y.from, "tasks trained", ticks(x, 30, 1))] };
}

function padded(scores) {
  const [low, high] = scores.length ? [Math.min(...scores), Math.max(...scores)] : [0, 1];
  const slack = 0.06 * (high - low) || 0.05 * Math.abs(high) || 1;
  return [low - slack, high + slack];
}

function createView(root, setting, kernel) {
  const { names, labels, colours, methods, predictions, planned, plannedOrder, scoreLabel } = setting;
  let scene, width;
  let held = null;

  // `selected` is a place in the order.
  function arrange(task, place) {
    const order = scene.order.filter((each) => each !== task);
    const selected = clamp(place, 0, order.length);
    order.splice(selected, 0, task);
    if (String(order) !== String(scene.order) || selected !== scene.selected) kernel.set({ order, selected });
    else draw(scene, width);
  }

  function controls() {
    const shift = (by) => () => arrange(scene.order[scene.selected], scene.selected + by);
    const restore = () => kernel.set({ order: plannedOrder, selected: plannedOrder.indexOf(scene.order[scene.selected]) });
    const asking = (words, look) => button(words, () => kernel.set({ [words]: true }), look);
    const bar = html("progress", { "aria-label": "training" });
    bar.show = ({ training }) => Object.assign(bar, { value: training ?? 0, hidden: training === undefined });
    return [
      [button("Earlier", shift(-1)), button("Later", shift(1)), asking("Shuffle"), button("Planner's order", restore)],
      [menu(kernel, "method", "method", methods), asking("Train", { class: "primary" }), asking("Train all tried"), bar],
    ];
  }

  function grab(task, start) {
    if (start.button !== 0) return;
    const follow = ({ clientY }) => {
      const others = [...root.querySelectorAll("[role=option]:not(.held)")].map((each) => each.getBoundingClientRect());
      const place = others.filter((box) => box.top + box.height / 2 < clientY).length;
      if (place !== scene.order.indexOf(task)) arrange(task, place);
    };
    const drop = () => {
      held = null;
      draw(scene, width);
    };
    start.preventDefault(); // or the browser would move the focus, and select text
    drag(root, start, follow, drop);
    held = task;
    arrange(task, scene.order.indexOf(task));
    focusOn(root, `task ${task}`);
  }

  function item(task, place) {
    const contents = [html("span", { class: "place" }, String(place + 1)), named(setting, task)];
    if (!kernel.live) return html("div", { role: "listitem" }, contents);
    const step = (by) => (event) => {
      const next = clamp(place + by, 0, names.length - 1);
      arrange(event.shiftKey ? task : scene.order[next], next);
      focusOn(root, `task ${scene.order[next]}`);
    };
    const attributes = {
      role: "option",
      class: task === held ? "held" : null,
      "aria-label": names[task],
      "aria-selected": place === scene.selected,
      "data-focus": `task ${task}`,
      tabindex: place === scene.selected ? 0 : -1,
      onpointerdown: (event) => grab(task, event),
      onkeydown: keys({ ArrowUp: step(-1), ArrowDown: step(1) }),
    };
    return html("div", attributes, contents);
  }

  function list() {
    return [
      caption(kernel.live ? "Drag the tasks into order, or press Shift with ↑ and ↓." : "order"),
      html("div", { class: "taskorder-list", role: kernel.live ? "listbox" : "list", "aria-label": "order" }, scene.order.map(item)),
    ];
  }

  function prediction(size) {
    const marks = [
      { at: planned, "stroke-width": 2, "stroke-dasharray": "3 3" },
      { at: scene.predicted, "stroke-width": 2 },
    ];
    const entry = (style, words) => html("span", { style: `border-left: 2px ${style}; margin: 4px 0; padding-left: 5px` }, words);
    const key = [entry("dotted", "planner"), entry("solid", "your order")];
    return [
      histogram(predictions, marks, "predicted forgetting of the orders", size),
      html("div", { class: "taskorder-key" }, key),
      card("", scene.facts),
    ];
  }

  function curves({ label, method, order, curves: scores }, size) {
    const { height, axes, curve, dot, ending } = scoreAxes(root, scores, order.length, size, order.map((task) => labels[task]));
    const lines = order.map((task, stage) =>
      svg(
        "g",
        { "data-task": task, stroke: colours[task], fill: colours[task] },
        svg("title", {}, names[task]),
        curve(scores[stage], 0, stage, { "stroke-dasharray": "2 3", opacity: 0.7 }),
        curve(scores[stage], stage, order.length, { "stroke-width": 2 }),
        dot(scores[stage][stage], stage, {}),
        ending(stage, colours[task], { stroke: "none" }),
      ),
    );
    return [caption(`${label}, ${method}: each task's ${scoreLabel}`), picture("scores of each task", size, height, axes, lines)];
  }

  // Lines are told apart by their labels, because a colour always means a task.
  function tries(shown, size) {
    const means = shown.map((run) => run.means);
    const { height, axes, curve, dot, ending } = scoreAxes(root, means, names.length, size, shown.map((run) => run.label));
    const lines = shown.map((run, index) => {
      const latest = run.label === scene.latest.label;
      return [
        curve(run.means, 0, names.length, { stroke: "currentColor", "stroke-width": latest ? 2 : 1, opacity: latest ? 1 : 0.5 }),
        run.order.map((task, stage) => titled(names[task], dot(run.means[stage], stage, { fill: colours[task] }))),
        ending(index, "currentColor", { "font-weight": latest ? "bold" : null }),
      ];
    });
    const title = `${scene.latest.method}: mean ${scoreLabel} on the tasks trained so far`;
    return [caption(title), picture("tries", size, height, axes, lines)];
  }

  // A row for each method, and a dot for each of its orders, on one scale.
  function spreads({ headings, groups }, size) {
    const x = scale(...padded(groups.flatMap(({ averages }) => averages)), 14, size - 14);
    const rows = groups.map(({ method, averages }, index) => {
      const y = 36 * index + 26;
      const dots = averages.map((average) => svg("circle", { cx: x(average), cy: y, r: 4, fill: "currentColor", opacity: 0.6 }));
      return [text(0, y - 16, "start", method), line(x.from, y, x.to, y, { opacity: 0.12 }), dots];
    });
    const bottom = 36 * groups.length + 4;
    const chart = picture("orders by method", size, bottom + 38, rows, bottomAxis(x, bottom, headings[2]));
    return [caption("each method, with a dot for each order"), chart];
  }

  function trained({ headings, groups }) {
    const tables = groups.map(({ method, spread, rows }) => {
      const written = rows.map(([label, order, ...scores]) => [label, arrows(setting, order), ...scores]);
      return html("section", { "aria-label": method }, html("strong", {}, method), spread, table(headings, written));
    });
    return html("div", { class: `taskorder-trained ${width < NARROW ? "narrow" : ""}` }, tables);
  }

  function draw(nextScene, nextWidth) {
    [scene, width] = [nextScene, nextWidth];
    const size = columnWidth(width);
    const results = [
      row(column(size, curves(scene.latest, size)), column(size, tries(scene.tries, size))),
      row(scene.trained.groups.length > 1 && column(size, spreads(scene.trained, size)), trained(scene.trained)),
    ];
    // A button's name is in the scene from its press until the answer.
    redraw(
      root,
      row(column(size, scene.Shuffle ? awaited(list()) : list()), column(size, scene.facts && awaited(prediction(size)))),
      scene.Train || scene["Train all tried"] ? awaited(results) : results,
    );
  }

  return { controls: kernel.live ? controls() : [], draw };
}
