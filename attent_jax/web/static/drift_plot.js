// A stream's drift score over time. Each point is [seconds since 1970, score, whether it adapted].
const WIDTH = 320, HEIGHT = 110, LEFT = 26, TOP = 6, BOTTOM = 92;

function shape(tag, attributes, ...children) {
  const element = document.createElementNS("http://www.w3.org/2000/svg", tag);
  for (const [name, value] of Object.entries(attributes)) element.setAttribute(name, value);
  element.append(...children);
  return element;
}

export function driftPlot(points) {
  const first = points[0][0], last = points.at(-1)[0], scores = points.map((point) => point[1]);
  const highest = Math.max(2, Math.ceil(Math.max(...scores)));
  const x = (time) => (last > first ? LEFT + ((time - first) / (last - first)) * (WIDTH - LEFT) : WIDTH);
  const y = (score) => BOTTOM - (score / highest) * (BOTTOM - TOP);
  const isLong = last - first > 12 * 3600;
  const clock = (time) => new Date(time * 1000)[isLong ? "toLocaleString" : "toLocaleTimeString"]();
  const level = (score, kind) => [
    shape("line", { class: kind, x1: LEFT, x2: WIDTH, y1: y(score), y2: y(score) }),
    shape("text", { x: LEFT - 6, y: y(score) + 4, "text-anchor": "end" }, score),
  ];
  const range = `${Math.min(...scores).toFixed(2)} to ${Math.max(...scores).toFixed(2)}`;
  return shape(
    "svg", { viewBox: `0 0 ${WIDTH} ${HEIGHT}`, role: "img", "aria-label": `Since ${clock(first)}, the drift score has run from ${range}` },
    ...(highest <= 6 ? level(0, "axis") : []), ...level(highest, "axis"), ...level(1, "limit"),
    shape("polyline", { points: points.map(([time, score]) => `${x(time)},${y(score)}`).join(" ") }),
    ...points.map(([time, score, isAdapting]) =>
      shape("circle", { cx: x(time), cy: y(score), r: isAdapting ? 3.5 : 2, class: isAdapting ? "adapting" : "" },
        shape("title", {}, `${score.toFixed(2)} at ${clock(time)}`))),
    shape("text", { x: LEFT, y: HEIGHT - 2 }, last > first ? clock(first) : ""),
    shape("text", { x: WIDTH, y: HEIGHT - 2, "text-anchor": "end" }, clock(last)),
  );
}
