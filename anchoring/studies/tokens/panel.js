PANELS.tokens = {
  title: "ΔP of cutting one token",
  read(data, depth) {
    const changes = rowsOf(decoded(data.delta, Int8Array), depth, data.at);
    const found = new Map(data.at.map((at) => [at, []]));
    data.at.forEach((at, row) => found.get(at).push({ text: data.text[row], role: data.role[row], changes: changes[row] }));
    return found;
  },
  show(tokens, example) {
    const most = Math.max(10, ...tokens.map((token) => Math.max(...token.changes.map(Math.abs))));
    const square = (change, layer) => html("span", {
      class: layer === example.layer ? "best" : "",
      style: `background:rgb(${change < 0 ? "214 47 47" : "10 98 163"} / ${Math.abs(change) / most})`,
      title: `Layer ${layer}: ${signed(change, 0)}`,
    });
    const rows = tokens.map((token) => [
      html("span", { title: token.role }, text(token.role === "Other token" ? [token.text] : ["", token.text])),
      html("div", { class: "heat" }, Array.from(token.changes, square)),
      signed(token.changes[example.layer], 0),
    ]);
    const ends = html("div", { class: "ends" }, html("span", {}, "Layer 0"), html("span", {}, String(state.job.depth - 1)));
    return [
      note(`Red weakens that layer's clean verdict and blue strengthens it. Full colour is ${most} points.`),
      table("tokens", ["Token", ends, `At ${example.layer}`], rows),
    ];
  },
};
