// Draws each figure with Plotly.
(() => {
  const COLOURS = ["#1f63c6", "#e8590c", "#2b8a3e", "#9c36b5", "#0c8599", "#c2255c"];
  const SYMBOLS = ["circle", "diamond", "square"];
  const GREYS = ["#7b8594", "#bcc3cd", "#4a5361"];
  // Plotly reads tags in its labels.
  const plain = (text) => (typeof text === "string" ? text.replace(/&/g, "&amp;").replace(/</g, "&lt;") : text);
  const wrapped = (text) => plain(text).replace(/(.{8,}?) /g, "$1<br>");

  function traces(figure, series, colour, number) {
    const shared = { name: plain(series.name), legendgroup: series.name, y: series.y };
    const errors = (color) =>
      series.low && {
        array: series.y.map((y, i) => series.high[i] - y),
        arrayminus: series.y.map((y, i) => y - series.low[i]),
        thickness: 1,
        width: 3,
        color,
      };
    if (figure.kind === "bars") {
      return [{ ...shared, type: "bar", x: series.x.map(wrapped), marker: { color: colour }, error_y: errors("#1c2430") }];
    }
    if (figure.kind === "stems") {
      if (series.control) return [{ ...shared, type: "bar", x: series.x, marker: { color: "#dde1e8" }, hoverinfo: "skip" }];
      const stems = { array: series.y.map(() => 0), arrayminus: series.y, thickness: 1, width: 0, color: colour };
      const text = series.labels.map((label) => plain(label).replace(/(.{70,}?) /g, "$1<br>"));
      const hovertemplate = "<b>%{x|%e %b %Y}</b><br>%{text}<extra></extra>";
      return [{ ...shared, x: series.x, yaxis: "y2", mode: "markers", marker: { color: colour, size: 8 }, error_y: stems, text, hovertemplate }];
    }
    if (figure.kind === "lines" && series.x.length === 1) {
      const marker = { color: colour, size: 9, symbol: SYMBOLS[Math.floor(number / COLOURS.length) % SYMBOLS.length] };
      return [{ ...shared, x: series.x, mode: "markers", marker, error_y: errors(`${colour}66`) }];
    }
    if (figure.kind === "points") return [{ ...shared, x: series.x, mode: "markers", marker: { color: colour, opacity: 0.45 } }];
    const style = { color: colour, width: 2, dash: series.control ? "dot" : "solid" };
    const line = { ...shared, x: series.x, mode: series.x.length > 12 ? "lines" : "lines+markers", line: style };
    if (!series.low) return [line];
    const around = { x: [...series.x, ...[...series.x].reverse()], y: [...series.high, ...[...series.low].reverse()] };
    const band = { mode: "none", fill: "toself", fillcolor: `${colour}26`, hoverinfo: "skip", showlegend: false };
    return [{ ...shared, ...around, ...band }, line];
  }

  function heat(figure, layout) {
    const [zmin, zmax] = figure.limits;
    const names = figure.series.map((series) => plain(series.name));
    // Names may repeat, or look like numbers.
    const rows = names.map((_, i) => i);
    layout.yaxis = { tickvals: rows, ticktext: names, autorange: "reversed", automargin: true, zeroline: false, showgrid: false };
    layout.showlegend = false;
    const colorscale = [[0, "#f5f6f8"], [0.5, "#9cc3f5"], [1, "#17498f"]];
    const colorbar = { title: { text: plain(figure.y_label), side: "right" }, thickness: 10, outlinewidth: 0 };
    const z = figure.series.map((series) => series.y);
    const hovertemplate = "layer %{x}: %{z:.3f}<extra></extra>";
    return [{ type: "heatmap", x: figure.series[0].x, y: rows, z, zmin, zmax, colorscale, colorbar, hovertemplate, xgap: 1, ygap: 1 }];
  }

  document.querySelectorAll(".chart").forEach((element, number) => {
    const figure = DATA.figures[number];
    const used = { own: 0, control: 0 };
    const colour = (series) =>
      series.control ? GREYS[used.control++ % GREYS.length] : COLOURS[used.own++ % COLOURS.length];
    const axis = (title) => ({ title: { text: plain(title), standoff: 6 }, gridcolor: "#eef0f4", automargin: true });
    const categories = figure.series.flatMap((series) => series.x);
    const layout = {
      margin: { l: 40, r: 6, t: 26, b: 30 },
      font: { family: "Inter, system-ui, sans-serif", size: 11, color: "#1c2430" },
      xaxis: { ...axis(figure.x_label), tickangle: 0, zeroline: false },
      yaxis: { ...axis(figure.y_label), hoverformat: ".3f", zerolinecolor: "#bcc3cd" },
      barmode: new Set(categories).size === categories.length ? "overlay" : "group",
      showlegend: figure.series.length > 1,
      legend: { orientation: "h", x: 0, y: 1, yanchor: "bottom" },
    };
    if (figure.kind === "stems") {
      // The later axis is drawn on top.
      layout.yaxis2 = { ...layout.yaxis, overlaying: "y", rangemode: "tozero", tickmode: "auto", showgrid: false };
      layout.yaxis = { side: "right", showgrid: false, automargin: true };
      layout.hoverlabel = { align: "left" };
    }
    const data =
      figure.kind === "heat" ? heat(figure, layout) : figure.series.flatMap((series, n) => traces(figure, series, colour(series), n));
    Plotly.newPlot(element, data, layout, { displayModeBar: false, responsive: true });
  });
})();
