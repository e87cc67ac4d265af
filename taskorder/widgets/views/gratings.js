// The grating explorer. The examples keep their offsets from the mean, so the whole picture follows a drag by itself.

const IN_A_ROW = 6;
const KNOB_AT = 2.4;

// The same formula as Python's `grating`.
function gratingImage([orientation, frequency], phase, { size, span }, side, label) {
  const pixels = new ImageData(size, size);
  const step = size > 1 ? span / (size - 1) : 0;
  for (let index = 0; index < size * size; index++) {
    const [x, y] = [(index % size) * step, Math.floor(index / size) * step];
    const value = Math.sin(frequency * (x * Math.cos(orientation) + y * Math.sin(orientation) - phase));
    pixels.data.fill(127.5 * (value + 1), 4 * index, 4 * index + 3);
    pixels.data[4 * index + 3] = 255;
  }
  const canvas = html("canvas", { role: "img", "aria-label": label, width: size, height: size, style: `width: ${side}px` });
  canvas.getContext("2d", { willReadFrequently: true }).putImageData(pixels, 0, 0);
  return canvas;
}

function createView(root, setting, kernel) {
  const { offsets, phases, sliders, colours } = setting;
  let scene, width, x, y;

  const mean = () => [scene.orientation, scene.frequency];
  const pivot = () => (setting.through === "mean" ? mean() : [0, 0]);
  const normal = () => [Math.cos(scene.boundary), Math.sin(scene.boundary)];
  const wrapped = (angle) => Math.atan2(Math.sin(angle), Math.cos(angle));

  function examples() {
    const [centre, through, towards] = [mean(), pivot(), normal()];
    return offsets.map((offset, index) => {
      const point = offset.map((each, axis) => each + centre[axis]);
      const side = (point[0] - through[0]) * towards[0] + (point[1] - through[1]) * towards[1];
      return { point, phase: phases[index], label: Number(side > 0) };
    });
  }

  // Values land on the sliders' steps, so that the two agree.
  function snapped(name, value) {
    const { min, max, step } = sliders[name];
    return clamp(Number((Math.round(value / step) * step).toFixed(6)), min, max);
  }

  function move(values) {
    const changes = Object.entries(values).map(([name, value]) => [name, snapped(name, value)]);
    if (changes.some(([name, value]) => value !== scene[name])) kernel.set(Object.fromEntries(changes));
  }

  function slider(name) {
    const { description, ...limits } = sliders[name];
    const input = (type, handlers) => html("input", { type, "aria-label": description, ...limits, ...handlers });
    const range = input("range", { oninput: () => move({ [name]: range.valueAsNumber }) });
    // Leaving the box redraws the handle to which the focus is on its way.
    const onblur = ({ relatedTarget }) => relatedTarget?.isConnected === false && focusOn(root, relatedTarget.dataset.focus);
    const box = input("number", { onchange: typed, onblur });
    let shown;
    function write() {
      range.value = shown;
      box.value = Number(shown.toFixed(2)) === shown ? shown.toFixed(2) : shown;
    }
    function typed() {
      if (box.value) move({ [name]: box.valueAsNumber });
      write();
    }
    // A number that is being typed is left alone.
    function show(next) {
      if (next[name] === shown) return;
      shown = next[name];
      write();
    }
    return Object.assign(html("label", { class: "slider" }, html("span", {}, description), range, box), { show });
  }

  function pointed(event) {
    const [across, down] = pointerIn(root.querySelector("svg"), event);
    return [x.invert(across), y.invert(down)];
  }

  function dragMean(start) {
    const [grabbed, from] = [pointed(start), mean()];
    const follow = (event) => {
      const [orientation, frequency] = pointed(event).map((each, axis) => from[axis] + each - grabbed[axis]);
      move({ orientation, frequency });
    };
    drag(root, start, follow);
  }

  function dragBoundary(start) {
    const bearing = (event) => Math.atan2(...pointed(event).map((each, axis) => each - pivot()[axis]).reverse());
    const turn = scene.boundary - bearing(start);
    drag(root, start, (event) => move({ boundary: wrapped(bearing(event) + turn) }));
  }

  function nudge(name, by) {
    return () => move({ [name]: scene[name] + by * sliders[name].step });
  }

  function handle(name, [across, up], look, onpointerdown, [horizontal, vertical]) {
    const onkeydown = keys({
      ArrowLeft: nudge(horizontal, -1),
      ArrowRight: nudge(horizontal, 1),
      ArrowDown: nudge(vertical, -1),
      ArrowUp: nudge(vertical, 1),
    });
    const control = { role: "button", "aria-label": `move the ${name}`, "data-focus": name, tabindex: 0, onpointerdown, onkeydown };
    return svg("circle", { class: "handle", cx: x(across), cy: y(up), r: 9, ...look, ...control });
  }

  function plane(size, shown) {
    x = scale(-3.5, 6.5, 26, size - 6);
    y = scale(-3, 9, 6 + 1.2 * (x.to - x.from), 6);
    const marks = ["m-2.2 0a2.2 2.2 0 1 0 4.4 0a2.2 2.2 0 1 0-4.4 0", "m0-3l2.8 5h-5.6z"];
    const dots = marks.map((mark, label) => {
      const d = shown.filter((each) => each.label === label).map(({ point }) => `M${x(point[0])} ${y(point[1])}${mark}`);
      return svg("path", { d: d.join(""), fill: colours[label], opacity: 0.8, "data-label": label });
    });
    const [[across, up], [towardsX, towardsY]] = [pivot(), normal()];
    const ends = [-20, 20].flatMap((far) => [x(across - far * towardsY), y(up + far * towardsX)]);
    const knob = [across + KNOB_AT * towardsX, up + KNOB_AT * towardsY];
    const area = { x: x.from, y: y.to, width: x.to - x.from, height: y.from - y.to };
    const clipped = svg(
      "svg",
      { ...area, viewBox: Object.values(area).join(" "), style: "overflow: hidden" },
      dots,
      line(...ends, { "stroke-width": 1.5 }),
      line(...ends, { class: "handle", stroke: "transparent", "stroke-width": 14, onpointerdown: dragBoundary }),
    );
    return picture(
      "examples and boundary",
      size,
      y.from + 38,
      leftAxis(x, y),
      bottomAxis(x, y.from, "orientation θ", ticks(x, 40)),
      text(x.from + 4, 14, "start", "frequency ω"),
      clipped,
      line(x(across), y(up), x(knob[0]), y(knob[1]), { "stroke-dasharray": "3 3", "pointer-events": "none" }),
      handle("mean", mean(), { fill: "currentColor" }, dragMean, ["orientation", "frequency"]),
      handle("boundary", knob, { fill: colours[1] }, dragBoundary, ["boundary", "boundary"]),
      text(x(scene.orientation), y(scene.frequency) - 1, "middle", "μ", { class: "on-handle" }),
      text(x(knob[0]), y(knob[1]), "middle", "b", { class: "on-handle" }),
    );
  }

  function images(size, shown) {
    const side = Math.floor(size / IN_A_ROW) - 4;
    const rows = ["●", "▲"].map((mark, label) => {
      const some = shown.filter((each) => each.label === label).slice(0, IN_A_ROW);
      const drawn = some.map(({ point, phase }) => gratingImage(point, phase, setting, side, `an example of class ${label}`));
      return [
        caption([html("span", { style: `color: ${colours[label]}` }, mark), ` examples of class ${label}`]),
        html("div", { class: "taskorder-images", style: `height: ${side}px` }, drawn),
      ];
    });
    return [caption("at the task's mean"), gratingImage(mean(), scene.phase, setting, 150, "the grating at the mean"), rows];
  }

  function draw(nextScene, nextWidth) {
    [scene, width] = [nextScene, nextWidth];
    const size = Math.min(320, columnWidth(width));
    const shown = examples();
    const pair = (values) => `(${values.map((value) => value.toFixed(2)).join(", ")})`;
    redraw(
      root,
      html("div", { class: "taskorder-card" }, html("strong", {}, setting.name), `: μ = ${pair(mean())}, b = ${pair(normal())}`),
      row(
        column(size, caption("Drag the mean μ, or the boundary by b."), plane(size, shown)),
        column(columnWidth(width), images(columnWidth(width), shown)),
      ),
    );
  }

  return { controls: [["orientation", "frequency"].map(slider), ["phase", "boundary"].map(slider)], draw };
}
