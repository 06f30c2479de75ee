// What the charts over steps share, for a job and for a recorded run.
import { axis, colour } from "./charts.js";

export async function fetched(url) {
  const response = await fetch(url);
  if (!response.ok) throw new Error(`the server answered ${response.status}`);
  return response.json();
}

export function explain(element, error) {
  element.removeAttribute("role");
  element.replaceChildren(`This chart could not be loaded: ${error.message ?? "no answer"}. Reload the page.`);
}

// The server spells a value that is not finite as a word.
export const finite = (values) => values.map((value) => (typeof value === "number" ? value : null));

// A line needs two neighbours, so a value between two holes gets a dot.
export function line(name, x, y, look, format) {
  const size = y.map((value, i) => (value != null && y[i - 1] == null && y[i + 1] == null ? 5 : 0));
  const marker = { size, opacity: 1, line: { width: 0 } };
  return { name, x, y, mode: size.some(Boolean) ? "lines+markers" : "lines", line: look, marker, yhoverformat: format };
}

// Along the chart's top edge, or for minus infinity its bottom edge.
export function notFinite(name, steps, values, side) {
  const kinds = [["NaN", "x", 0.88], ["Infinity", "triangle-up", 0.96], ["-Infinity", "triangle-down", 0.08]];
  return kinds.flatMap(([word, symbol, height]) => {
    const x = steps.filter((_, i) => values[i] === word);
    const marker = { symbol: side ? symbol : `${symbol}-open`, size: 8, color: colour(side ? "fail" : "reference") };
    const y = x.map(() => height - (side ? 0 : 0.04));
    return x.length ? [{ name: `${name}: ${word}`, x, y, yaxis: "y2", mode: "markers", marker, hovertemplate: `${name}: ${word}<extra></extra>` }] : [];
  });
}

export function divergenceMark({ step, rank, what = "first divergence" }, [from, to]) {
  if (step === undefined || step < from || step > to) return {};
  const [x, color] = [Number(step), colour("fail")];
  const place = { x, xanchor: ["left", "center", "right"][Math.round(1 + (x - (from + to) / 2) / (0.4 * (to - from)))], y: 1, yref: "paper", yanchor: "bottom" };
  return {
    shapes: [{ type: "line", x0: x, x1: x, yref: "paper", y0: 0, y1: 1, line: { color, width: 1.5, dash: "dot" } }],
    annotations: [{ ...place, text: `${what}: step ${x}, rank ${Number(rank)}`, showarrow: false, font: { color } }],
  };
}

export const stepAxis = (range) => axis("step", { range, tickformat: ",d", dtick: range[1] - range[0] < 12 ? 1 : undefined });

/** What to add to a chart's address for the steps that it is zoomed in to. */
export const zoomQuery = (range) => (range ? `&start=${Math.max(Math.floor(range[0]), 0)}&stop=${Math.max(Math.ceil(range[1]), 0) + 1}` : "");
