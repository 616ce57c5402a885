// The token viewer: a text's tokens, the layer × token grid, and the chosen cell's decoding.
(() => {
  const $ = (id) => document.getElementById(id);
  const { columns, data } = DATA.cells;
  const cells = data.map((row) => Object.fromEntries(columns.map((name, i) => [name, row[i]])));
  const key = (cell) => `${cell.document}/${cell.position}/${cell.layer}`;
  const byKey = new Map(cells.map((cell) => [key(cell), cell]));
  const distinct = (rows, name) => [...new Set(rows.map((row) => row[name]))].sort((a, b) => a - b);
  const layers = distinct(cells, "layer");
  const share = (part, whole) => (whole.length ? whole.filter(part).length / whole.length : null);
  const compared = columns.includes("change");
  // Position 0 can differ by far more than the rest.
  const largest = cells.reduce((most, cell) => Math.max(most, cell.position ? cell.size : 0), 1e-9);
  const MEASURES = {
    size: (cell) => cell.size / largest,
    fve: (cell) => cell.fve,
    cosine: (cell) => cell.cosine,
    recurring: (cell) => share((word) => cell.recurring.includes(word), contentWords(cell.text)),
    grounded: (cell) => share((word) => !cell.invented.includes(word), contentWords(cell.quote)),
  };
  const COLUMN_WIDTH = { change: 84, expects: 58, topic: 92, quote: 130 };
  const LAYERS_LISTED = 5;
  const [AXIS_WIDTH, SPARE_COLUMNS] = [38, 16];
  let pinned, positions, squares, tokens, drawn, sought = "";

  const at = (position, layer) => byKey.get(key({ document: pinned.document, position, layer }));
  const doubtful = (cell) => cell.unfamiliar || cell.read_as !== cell.layer;
  const score = (cell) => (cell.fve ?? cell.cosine).toFixed(2);
  const said = (cell) => (compared ? [cell.text, cell.tuned_text, cell.change].join("\n") : cell.text);
  const matches = (cell) => !sought || (cell.folded ??= said(cell).toLowerCase()).includes(sought);
  const gist = (text) => text.match(/"([^"]+)"/)?.[1] ?? text.replace(/\.$/, "");

  function paint(element, cell) {
    const value = Math.max(0, Math.min(1, MEASURES[$("measure").value](cell) ?? 0));
    element.style.backgroundColor = `rgba(98, 160, 238, ${value ** 1.8})`;
    element.classList.toggle("doubtful", doubtful(cell));
    element.classList.toggle("dimmed", !matches(cell));
  }

  function drawDocument() {
    const words = DATA.documents[pinned.document];
    positions = distinct(cells.filter((cell) => cell.document === pinned.document), "position");
    $("document").value = pinned.document;
    tokens = words.map((word) => make("span", "token", ...tokenParts(word)));
    $("tokens").replaceChildren();
    tokens.forEach((token, i) => $("tokens").append(token, words[i].includes("\n") ? make("br") : ""));
    for (const position of positions) {
      tokens[position].classList.add("decoded");
      tokens[position].cell = () => at(position, pinned.layer);
    }
  }

  // Only the columns in sight and some on each side are in the page. A gap stands for the rest.
  function drawColumns(redraw) {
    const [label, box] = [$("label").value, $("scroller")];
    const width = COLUMN_WIDTH[label];
    $("grid").style.width = `${AXIS_WIDTH + positions.length * width}px`;
    const left = Math.floor(box.scrollLeft / width);
    const right = Math.min(positions.length, Math.ceil((box.scrollLeft + box.clientWidth) / width));
    if (!redraw && drawn[0] <= left && right <= drawn[1]) return;
    drawn = [Math.max(0, left - SPARE_COLUMNS), Math.min(positions.length, right + SPARE_COLUMNS)];
    const line = (name, parts) => make("tr", "", make("th", "", name), make("th", "gap"), ...parts, make("th", "gap"));
    const chosen = positions.slice(...drawn);
    const head = line("layer", chosen.map((position) => make("th", "", visible(DATA.documents[pinned.document][position]))));
    [AXIS_WIDTH, drawn[0] * width, ...chosen.map(() => width), (positions.length - drawn[1]) * width].forEach(
      (pixels, i) => (head.children[i].style.width = `${pixels}px`),
    );
    squares = new Map();
    const squareOf = (cell) => {
      const shown = label === "expects" ? cell.expects[0] : cell[label];
      const words = label === "change" ? gist(shown) : shown ? shown.trim() || visible(shown) : cell.text;
      const square = make("td", cell === pinned ? "pinned" : "", words);
      square.cell = () => cell;
      squares.set(cell, square);
      return square;
    };
    const rows = [...layers].reverse().map((layer) => line(layer, chosen.map((position) => squareOf(at(position, layer)))));
    squares.forEach(paint);
    $("grid").replaceChildren(head, ...rows);
  }

  function paintTokens() {
    for (const position of positions) paint(tokens[position], at(position, pinned.layer));
  }

  function paintAll() {
    squares.forEach(paint);
    paintTokens();
    $("most").textContent = $("measure").value === "size" ? largest.toPrecision(2) : 1;
    $("matches").textContent = $("search").value && `${cells.filter(matches).length} of ${cells.length} match`;
  }

  function drawSides(cell) {
    const side = (name, text, invented, note) =>
      make("div", "", make("h2", "", name), make("p", "decoding", ...marked(text, [], invented)), make("p", "note", note));
    const size = `${(100 * cell.size).toFixed(1)}% of the base's norm`;
    $("sides").replaceChildren(
      side("Base", cell.text, cell.invented, `FVE ${score(cell)}`),
      side("Tuned", cell.tuned_text, cell.tuned_invented, `FVE ${cell.tuned_fve.toFixed(2)}`),
      cell.change
        ? side("Difference", cell.change, [], `${size} · cosine ${cell.change_cosine.toFixed(2)}`)
        : side("Difference", "–", [], `${size} · cannot be told from rounding or a random direction`),
    );
  }

  function describe(cell) {
    if (compared) drawSides(cell);
    const text = cell.text || "(no well-formed decoding)";
    const link = make("a", "", "Link to this cell");
    link.href = `#${key(cell)}`;
    const figures = cell.fve === null ? "" : `FVE ${score(cell)} · `;
    const parts = [
      make("h2", "", `Layer ${cell.layer} · token ${cell.position}, ${visible(cell.token)}`),
      compared ? "" : make("p", "decoding", ...marked(text, cell.recurring, cell.invented)),
      make("p", "note", compared ? "" : `${figures}cosine ${cell.cosine.toFixed(2)} · `, link),
      make("p", "note", ...(cell.samples.length ? [make("span", "recurring", "Bold"), " words recur across samples. "] : []),
        make("span", "invented", "Underlined"), " words are not in the text read so far."),
    ];
    if (cell.read_as !== cell.layer) {
      parts.push(make("p", "warning", `The NLA was not trained on this layer. It was read as layer ${cell.read_as}.`));
    } else if (cell.unfamiliar) {
      parts.push(make("p", "warning", "This vector is unlike those that the NLA was trained on. Do not trust its decoding."));
    }
    if (cell.samples.length) {
      const items = cell.samples.map((sample) => make("li", "", ...marked(sample, cell.recurring, [])));
      parts.push(make("h2", "", "Samples"), make("ul", "samples", ...items));
    }
    const stride = Math.ceil(layers.length / LAYERS_LISTED);
    const others = [...layers].reverse().filter((layer, i) => i % stride === 0 && layer !== cell.layer).map((layer) => {
      const other = at(cell.position, layer);
      const parts = compared
        ? [[layer], marked(other.change || "–", [], []), [`${(100 * other.size).toFixed(0)}%`]]
        : [[layer], marked(other.text, [], []), [score(other)]];
      const item = make("li", "", ...parts.map((part) => make("span", "", ...part)));
      item.addEventListener("click", () => pin(other));
      return item;
    });
    if (others.length) parts.push(make("h2", "", `This token${compared ? "'s difference" : ""} at other layers`), make("ul", "layers", ...others));
    $("detail").replaceChildren(...parts);
  }

  // Scrolls the box alone, never the page.
  function reveal(box, element, margin) {
    const [outer, inner] = [box.getBoundingClientRect(), element.getBoundingClientRect()];
    box.scrollLeft += Math.min(0, inner.left - outer.left - 2 * margin) + Math.max(0, inner.right - outer.right + margin);
    box.scrollTop += Math.min(0, inner.top - outer.top - margin) + Math.max(0, inner.bottom - outer.bottom + margin);
  }

  function pin(cell, redraw = false) {
    const [moved, raised] = [pinned?.document !== cell.document, pinned?.layer !== cell.layer];
    pinned = cell;
    if (moved) drawDocument();
    if (moved || redraw) drawColumns(true);
    if (!squares.has(cell)) {
      $("scroller").scrollLeft = positions.indexOf(cell.position) * COLUMN_WIDTH[$("label").value] - $("scroller").clientWidth / 2;
      drawColumns(true);
    }
    if (moved) paintAll();
    else if (raised) paintTokens();
    document.querySelectorAll(".pinned").forEach((element) => element.classList.remove("pinned"));
    for (const element of [squares.get(cell), tokens[cell.position]]) element.classList.add("pinned");
    reveal($("scroller"), squares.get(cell), 26);
    reveal($("tokens"), tokens[cell.position], 0);
    describe(cell);
    // Inside a notebook's frame there is no address to change.
    if (location.protocol !== "about:") history.replaceState(null, "", `#${key(cell)}`);
  }

  function opening(number) {
    const own = cells.filter((cell) => cell.document === number);
    const layer = pinned?.layer ?? layers[Math.max(0, Math.round((compared ? 0.9 : 2 / 3) * layers.length) - 1)];
    const row = own.filter((cell) => cell.layer === layer);
    return row.findLast((cell) => cell.change) ?? row.findLast((cell) => WORD.test(cell.token)) ?? row.at(-1);
  }

  const cellUnder = (event) => event.target.closest("td, .token")?.cell?.();
  for (const area of [$("tokens"), $("grid")]) {
    area.addEventListener("mouseover", (event) => cellUnder(event) && describe(cellUnder(event)));
    area.addEventListener("mouseleave", () => describe(pinned));
    area.addEventListener("click", (event) => cellUnder(event) && pin(cellUnder(event)));
  }
  document.addEventListener("keydown", (event) => {
    const move = { ArrowLeft: [-1, 0], ArrowRight: [1, 0], ArrowUp: [0, 1], ArrowDown: [0, -1] }[event.key];
    const box = $("viewer").getBoundingClientRect();
    if (!move || event.altKey || event.metaKey || event.target.matches("input, select") || box.bottom < 0) return;
    event.preventDefault();
    pin(at(positions[positions.indexOf(pinned.position) + move[0]], layers[layers.indexOf(pinned.layer) + move[1]]) ?? pinned);
  });
  $("search").addEventListener("keydown", (event) => {
    if (event.key !== "Enter") return;
    const after = cells.indexOf(pinned) + 1;
    pin(cells.slice(after).find(matches) ?? cells.find(matches) ?? pinned);
  });
  $("search").addEventListener("input", () => {
    sought = $("search").value.toLowerCase();
    paintAll();
  });
  for (const [target, event] of [[$("scroller"), "scroll"], [window, "resize"]]) target.addEventListener(event, () => drawColumns(false));
  $("measure").addEventListener("change", paintAll);
  $("label").addEventListener("change", () => pin(pinned, true));
  $("document").addEventListener("change", () => pin(opening(Number($("document").value))));
  $("export-json").addEventListener("click", () => download("decodings.json", JSON.stringify(cells.filter(matches), columns)));
  $("export-csv").addEventListener("click", () => {
    const rows = [columns, ...cells.filter(matches).map((cell) => columns.map((name) => cell[name]))];
    download("decodings.csv", "\ufeff" + rows.map((row) => row.map(csvCell).join(",")).join("\r\n"));
  });
  addEventListener("hashchange", () => pin(byKey.get(location.hash.slice(1)) ?? pinned));

  for (const number of distinct(cells, "document")) {
    const name = cells.find((cell) => cell.document === number).kind ?? number;
    $("document").append(new Option(`${name}: ${DATA.documents[number].slice(0, 40).join("").slice(0, 60)}`, number));
  }
  if (cells[0].fve === null) $("measure").value = "cosine";
  pin(byKey.get(location.hash.slice(1)) ?? opening(cells[0].document));
})();
