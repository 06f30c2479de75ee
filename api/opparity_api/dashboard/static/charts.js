// What every chart shares: the theme, labels that stay text, and drawing only what is in sight.
const style = getComputedStyle(document.documentElement);

/** A colour of style.css, by its name without the dashes. */
export const colour = (name) => style.getPropertyValue(`--${name}`).trim();

/** Plotly reads labels as markup and as templates, so a user's text must pass through here. */
export const text = (words) => String(words).replace(/[&<>%]/g, (sign) => `&#${sign.charCodeAt(0)};`);

/** The values that the macro `common.data` put inside an element. */
export const dataOf = (element) => JSON.parse(element.querySelector('script[type="application/json"]').textContent);

export const onLogScale = (values) => values.map((value) => (value > 0 ? value : null));

/** An axis in the theme's colours. */
export const axis = (title, more = {}) => ({
  ...(title && { title: { text: text(title), standoff: 8 } }),
  gridcolor: colour("line-soft"),
  linecolor: colour("line"),
  zeroline: false,
  automargin: true,
  exponentformat: "e",
  ...more,
});

const themed = (layout) => ({
  margin: { l: 52, r: 12, t: 24, b: 36 },
  font: { family: style.fontFamily, size: 12, color: colour("quiet") },
  paper_bgcolor: colour("card"),
  plot_bgcolor: colour("card"),
  hoverlabel: { bgcolor: colour("card"), bordercolor: colour("quiet"), font: { color: colour("text") }, align: "left", namelength: -1 },
  legend: { orientation: "h", yref: "container", xref: "container", x: 0.5, xanchor: "center", y: 0, yanchor: "bottom" },
  ...layout,
});

// Plotly is megabytes of script, so a page fetches it only when it has a chart in sight.
let loading;
const plotly = () => (loading ??= new Promise((resolve, reject) => {
  const script = { src: "/static/plotly/plotly.min.js", onload: () => resolve(window.Plotly), onerror: reject };
  document.head.append(Object.assign(document.createElement("script"), script));
}));

const dark = matchMedia("(prefers-color-scheme: dark)");

/**
 * Draws `element` once it nears the window, and again when the theme changes. `describe` gives
 * `{traces, layout}`, or a promise of them. Resolves to the element, which then has Plotly's `on`.
 */
export function chart(element, describe) {
  async function draw() {
    const [Plotly, { traces, layout }] = await Promise.all([plotly(), describe()]);
    if (element.isConnected) await Plotly.react(element, traces, themed(layout), { responsive: true, displayModeBar: false });
    return element;
  }
  return new Promise((resolve) => {
    const nearing = new IntersectionObserver((entries) => {
      if (!entries.some((entry) => entry.isIntersecting)) return;
      nearing.disconnect();
      dark.addEventListener("change", draw);
      resolve(draw());
    }, { rootMargin: "100% 0px" });
    nearing.observe(element);
  });
}
