// The order playground. A task is its position in the list that the widget was given.

const CHART_HEIGHT = 220;
const PLANNER = "#009E73";

// The axes for scores by stage, with room on the right for `margin` pixels of labels.
function scoreAxes(root, scores, stages, size, margin) {
  const known = scores.flat().filter((score) => score !== null);
  const [low, high] = known.length ? [Math.min(...known), Math.max(...known)] : [0, 1];
  const slack = 0.06 * (high - low) || 0.05 * Math.abs(high) || 1;
  const y = scale(low - slack, high + slack, CHART_HEIGHT - 38, 8);
  const left = widest(ticks(y, 40).map((tick) => digits(tick, 8)), root) + 8;
  const x = scale(0.8, stages + 0.2, left, size - margin);
  const curve = (values, from, to, look) => {
    const points = values.flatMap((score, stage) => (score === null || stage < from || stage > to ? [] : [[x(stage + 1), y(score)]]));
    return svg("polyline", { points: points.join(" "), fill: "none", ...look });
  };
  const dot = (score, stage, look) => score !== null && svg("circle", { cx: x(stage + 1), cy: y(score), r: 4, ...look });
  return { x, y, curve, dot, axes: [leftAxis(x, y), bottomAxis(x, y.from, "tasks trained", ticks(x, 30, 1))] };
}

function createView(root, { names, colours, predictions, planned, scoreLabel }, kernel) {
  let scene, width;
  let held = null;

  function arrange(task, place) {
    const order = scene.order.filter((each) => each !== task);
    order.splice(clamp(place, 0, order.length), 0, task);
    if (String(order) !== String(scene.order) || task !== scene.selected) {
      Object.assign(scene, { order, selected: task });
      kernel.send({ name: "arrange", order, selected: task });
    }
    draw(scene, width);
    focusOn(root, `task ${task}`);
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
  }

  function item(task, place) {
    const contents = [html("span", { class: "place" }, String(place + 1)), swatch(colours[task]), html("bdi", {}, names[task])];
    if (!kernel.live) return html("div", { role: "listitem" }, contents);
    const step = (by) => (event) => {
      const next = clamp(place + by, 0, names.length - 1);
      arrange(event.shiftKey ? task : scene.order[next], next);
    };
    const attributes = {
      role: "option",
      class: task === held ? "held" : null,
      "aria-label": names[task],
      "aria-selected": task === scene.selected,
      "data-focus": `task ${task}`,
      tabindex: task === (scene.selected ?? scene.order[0]) ? 0 : -1,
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
      { at: planned, stroke: PLANNER, "stroke-width": 7 },
      { at: scene.predicted, "stroke-width": 2 },
    ];
    const key = [html("span", {}, swatch(PLANNER), "planner"), html("span", {}, swatch("currentColor"), "your order")];
    return [
      histogram(predictions, marks, "predicted forgetting of the orders", size),
      html("div", { class: "taskorder-key" }, key),
      card("", scene.facts),
    ];
  }

  function curves({ label, order, curves: scores }, size) {
    const { axes, curve, dot } = scoreAxes(root, scores, order.length, size, 8);
    const lines = order.map((task, stage) =>
      svg(
        "g",
        { "data-task": task, stroke: colours[task], fill: colours[task] },
        svg("title", {}, names[task]),
        curve(scores[stage], 0, stage, { "stroke-dasharray": "2 3", opacity: 0.7 }),
        curve(scores[stage], stage, order.length, { "stroke-width": 2 }),
        dot(scores[stage][stage], stage, {}),
      ),
    );
    const key = order.map((task) => html("span", {}, swatch(colours[task]), html("bdi", {}, names[task])));
    return [
      caption(`${label}: each task's ${scoreLabel}`),
      picture("scores of each task", size, CHART_HEIGHT, axes, lines),
      html("div", { class: "taskorder-key" }, key),
    ];
  }

  // Lines are told apart by their labels, because a colour always means a task.
  function tries(shown, size) {
    const { axes, curve, dot, x, y } = scoreAxes(root, shown.map((run) => run.means), names.length, size, 54);
    const ending = (run) => y(run.means.at(-1) ?? y.low);
    let lowest = y.from + FONT_SIZE;
    const lines = shown.toSorted((a, b) => ending(b) - ending(a)).map((run) => {
      const latest = run.label === scene.latest.label;
      lowest = Math.min(ending(run), lowest - FONT_SIZE - 1);
      return [
        curve(run.means, 0, names.length, { stroke: "currentColor", "stroke-width": latest ? 2 : 1, opacity: latest ? 1 : 0.5 }),
        line(x(names.length), ending(run), x.to + 2, lowest, { opacity: 0.3 }),
        run.means.map((mean, stage) => dot(mean, stage, { fill: colours[run.order[stage]] })),
        text(x.to + 4, lowest, "start", run.label, { "font-weight": latest ? "bold" : null }),
      ];
    });
    return [caption(`mean ${scoreLabel} on the tasks trained so far`), picture("tries", size, CHART_HEIGHT, axes, lines)];
  }

  function draw(nextScene, nextWidth) {
    [scene, width] = [nextScene, nextWidth];
    const size = columnWidth(width);
    redraw(
      root,
      row(column(size, list()), column(size, scene.facts && prediction(size))),
      row(column(size, curves(scene.latest, size)), column(size, tries(scene.tries, size))),
      html("div", { class: "taskorder-trained" }, table(scene.trained.headings, scene.trained.rows)),
    );
  }

  return draw;
}
