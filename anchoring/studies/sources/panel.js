PANELS.sources = {
  title: "Sources of the probe's logit",
  column: "Main source",
  read(data, depth) {
    const values = decoded(data.values, Int16Array);
    const linesOf = (row) => data.parts.map((part, source) => (
      { ...part, values: range(depth).map((layer) => data.step * values[(row * depth + layer) * data.parts.length + source]) }
    ));
    return new Map(data.at.map((at, row) => [at, { label: data.parts[data.main[row]].label, lines: () => linesOf(row) }]));
  },
  show(found, example) {
    const lines = found.lines();
    const sums = range(state.job.depth).map((layer) => lines.reduce((sum, line) => sum + line.values[layer], 0));
    lines.push({ label: "Their sum: the logit", colour: CLEAN_COLOUR, values: sums });
    const rows = lines.map((line) => [
      [swatch(line.colour), line.label, line.label === found.label ? html("strong", {}, " (main)") : null],
      signed(line.values[example.layer], 1),
    ]);
    return [
      note("Above zero speaks for a right answer. The main source does most for the probe's verdict."),
      chart("sources-chart", lines, example.layer, ticks(lines.flatMap((line) => line.values)), 0),
      table("sources", [`At layer ${example.layer}`, "Logit"], rows),
    ];
  },
};
