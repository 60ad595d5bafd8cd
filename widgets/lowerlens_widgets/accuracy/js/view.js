// The view of an accuracy, whose rows are the tensors that both sides logged.

import { largest, matcher, rowsWhere } from "../../shell/js/columns.js";
import { element } from "../../shell/js/dom.js";
import { renderer } from "../../shell/js/shell.js";
import { counted, formatCount, formatDb } from "../../shell/js/units.js";
import { Viewport } from "../../shell/js/viewport.js";

function formatNumber(value) {
  if (!Number.isFinite(value)) return "";
  const size = Math.abs(value);
  return size && (size < 1e-3 || size >= 1e5) ? value.toExponential(1) : String(Number(value.toPrecision(3)));
}

// The ratio of signal to noise of each tensor, along the model.

const [CAPTION, LEFT, HEIGHT, MARGIN_DB] = [22, 52, 230, 8];

function ratios({ height, fill, scale, first, firstLabel, caption }, ui) {
  const viewport = new Viewport(-0.5, height.length - 0.5, 4);
  const up = new Viewport(scale.low - MARGIN_DB, scale.top + MARGIN_DB);
  up.place(HEIGHT - 4, CAPTION);

  function drawScale(pen) {
    const levels = [[scale.top, "exact"]];
    for (let level = 20 * Math.ceil(scale.low / 20); level < scale.top - 15; level += 20)
      levels.push([level, `${level || 0} dB`]);
    for (const [level, label] of levels) {
      const y = Math.round(up.toPixel(level));
      pen.rect(LEFT, y, pen.width - LEFT, 1, pen.theme.grid);
      pen.text(label, LEFT - 6, y, LEFT - 6, pen.theme.muted, "right");
    }
    if (scale.threshold !== null)
      pen.stroke(`M${LEFT} ${up.toPixel(scale.threshold)}H${pen.width}`, pen.theme.muted, 1, [4, 4]);
  }

  function drawFirst(pen) {
    const x = viewport.toPixel(first);
    const isLate = x > (LEFT + pen.width) / 2;
    const room = (isLate ? x - LEFT : pen.width - x) - 10;
    pen.rect(x - 0.5, CAPTION, 1, HEIGHT - CAPTION, pen.theme.alarm);
    const y = up.toPixel(scale.top - 10);
    pen.text(`first: ${firstLabel}`, x + (isLate ? -7 : 7), y, room, pen.theme.alarm, isLate ? "right" : "left");
  }

  function drawPoints(pen) {
    const [from, to] = [Math.max(Math.floor(viewport.low), 0), Math.min(Math.ceil(viewport.high), height.length - 1)];
    const size = Math.min(Math.max(viewport.pixelsPerValue, 4), 9);
    for (let row = from; row <= to; row++) {
      const [x, y] = [viewport.toPixel(row) - size / 2, up.toPixel(height[row]) - size / 2];
      pen.alpha(ui.alphaOf(row));
      pen.rect(x, y, size, size, pen.theme.fill(fill[row]), size / 2);
      if (ui.selected.has(row)) pen.outline(x - 2, y - 2, size + 4, size + 4, pen.theme.ink, 2, size);
    }
    pen.alpha(1);
  }

  return {
    label: "Signal to noise along the model",
    height: HEIGHT,
    viewport,
    draw(pen) {
      viewport.place(LEFT + 6, pen.width - 6);
      pen.text(caption, 0, 7, pen.width, pen.theme.muted);
      drawScale(pen);
      pen.clipped(LEFT, CAPTION - 4, pen.width - LEFT, HEIGHT, () => {
        if (first !== null) drawFirst(pen);
        drawPoints(pen);
      });
    },
    pick({ x }) {
      const row = Math.round(viewport.toValue(x));
      return x > LEFT && row >= 0 && row < height.length ? { rows: [row] } : null;
    },
  };
}

// One tensor of both sides: their histograms, and the error of each channel.

const [TENSOR_CAPTION, FOOT, TENSOR_HEIGHT, GAP] = [26, 18, 150, 28];
const [BOTTOM, REACH] = [TENSOR_HEIGHT - FOOT, TENSOR_HEIGHT - FOOT - TENSOR_CAPTION];
const [BASELINE_FILL, ERROR_FILL] = [0, 1];

function drawFrame(pen, left, width, caption, ends) {
  pen.text(caption, left, 13, width, pen.theme.muted);
  pen.rect(left, BOTTOM, width, 1, pen.theme.rule);
  pen.text(ends[0], left, BOTTOM + 10, width / 2, pen.theme.muted);
  pen.text(ends[1], left + width, BOTTOM + 10, width / 2, pen.theme.muted, "right");
}

function drawBars(pen, left, width, values, most, fill) {
  const step = width / values.length;
  values.forEach((value, at) => {
    const size = value && Math.max((REACH * value) / most, 1);
    pen.rect(left + at * step, BOTTOM - size, step > 3 ? step - 1 : step, size, pen.theme.fill(fill));
  });
}

function drawHistograms(pen, width, { counts, low, high }, name) {
  const [most, step] = [largest(counts.flat(), 1), width / counts[0].length];
  drawFrame(pen, 0, width, `Baseline as bars, candidate as a line: ${name}`, [low, high].map(formatNumber));
  drawBars(pen, 0, width, counts[0], most, BASELINE_FILL);
  const line = counts[1].map((count, at) => `V${BOTTOM - (REACH * count) / most}H${(at + 1) * step}`);
  pen.stroke(`M0 ${BOTTOM}${line.join("")}`, pen.theme.ink, 1.5);
}

const WITHOUT_VALUES = {
  asked: ["Select a tensor for its histograms and its worst elements."],
  withheld: [
    "This page does not hold the values of tensors.",
    "For histograms and the worst elements, write it with",
    "to_html(path, values=True) or lowerlens accuracy --values.",
  ],
};

/** `shown()` gives the row to draw, or null. */
function tensor({ spreads, label, module, values }, shown) {
  let [left, width] = [0, 1];
  return {
    label: "Histograms and error by channel of one tensor",
    height: TENSOR_HEIGHT,
    draw(pen) {
      const row = shown();
      const spread = spreads[row] ?? {};
      width = (pen.width - GAP) / 2;
      left = width + GAP;
      if (spread.counts) drawHistograms(pen, width, spread, module.at(row) || label.at(row));
      else {
        const other = row === null ? "Select a tensor to look into it." : `To look into this one, call arrays(${row}).`;
        const lines = (spreads[row] !== null && WITHOUT_VALUES[values]) || [other];
        const [top, room] = [TENSOR_HEIGHT / 2 - 9 * (lines.length - 1), spread.by_channel ? width : pen.width];
        lines.forEach((line, at) => pen.text(line, 0, top + 18 * at, room, pen.theme.muted));
      }
      if (!spread.by_channel) return;
      const most = largest(spread.by_channel);
      const caption = most ? `RMS error along dimension ${spread.axis}, up to ${formatNumber(most)}` : "No error";
      drawFrame(pen, left, width, caption, ["first channel", "last"]);
      drawBars(pen, left, width, spread.by_channel, most || 1, ERROR_FILL);
    },
    pick({ x }) {
      const [row, spread] = [shown(), spreads[shown()]];
      const at = Math.floor(((x - left) / width) * spread?.by_channel?.length);
      if (!(at >= 0 && at < spread?.by_channel.length)) return { rows: row === null ? [] : [row] };
      const from = at * spread.width;
      const title = spread.width > 1 ? `The worst of channels ${from} to ${from + spread.width - 1}` : `Channel ${at}`;
      return { rows: [row], describe: () => ({ title, facts: [["RMS error", formatNumber(spread.by_channel[at])]] }) };
    },
  };
}

export const render = renderer((data, ui) => {
  const { label, module, kind, spreads } = data;
  const count = label.length;
  const worst = data.outputsOnly && count ? data.rank.indexOf(0) : null;
  const chart = ratios(data, ui);
  const adds = (row) => (data.added_db[row] < Infinity ? data.added_db[row] : Number.NaN);
  const reaches = (row) => (data.output_db[row] < Infinity ? data.output_db[row] : Number.NaN);

  function describe(rows) {
    const [row] = rows;
    if (rows.length > 1) {
      const least = -largest(
        rows.map((each) => -data.sqnr_db[each]),
        -Infinity,
      );
      return { title: counted(rows.length, "tensor"), facts: [["the worst", formatDb(least)]] };
    }
    return {
      title: module.at(row) || label.at(row),
      facts: [
        ["tensor", `${data.dims.at(row)}, of ${label.at(row)}`],
        ["SQNR", `${formatDb(data.sqnr_db[row])}: ${kind.at(row)}`],
        ["new NaN or inf", data.new_nonfinite[row] > 0 && formatCount(data.new_nonfinite[row])],
        ["inherited", formatDb(data.inherited_db[row])],
        ["added", formatDb(adds(row))],
        ["at the outputs, estimated", formatDb(reaches(row))],
        ["added in one of", data.suspects.at(row)],
        ["cosine", Number.isFinite(data.cosine[row]) && data.cosine[row].toFixed(6)],
        ...(spreads[row]?.worst ?? []).map(([index, values], at) => [at ? "" : "worst elements", `${index} ${values}`]),
      ],
    };
  }

  const asked = new Set();
  async function askForValues() {
    const [row] = ui.selected;
    if (data.values !== "asked" || row === undefined || asked.has(row)) return;
    asked.add(row);
    const reply = await ui.fetch({ ask: "spread", row });
    if (!reply) return asked.delete(row);
    spreads[row] = reply.spread;
    ui.refresh();
  }

  const ratio = (title, value) => ({ title, value, format: formatDb, width: "84px" });
  const blame = [
    {
      title: "Op",
      value: (row) => label.at(row).replace(/^\w+::/, ""),
      fill: (row) => data.fill[row],
      width: "minmax(150px, 1fr)",
    },
    ratio("At outputs", reaches),
    ratio("Adds", adds),
  ];
  return {
    count,
    tools: [],
    stage: [
      ...data.notes.slice(0, -1).map((note) => element("div.ll-note", {}, note)),
      ui.panel(chart),
      ui.panel(tensor(data, () => ui.selected.values().next().value ?? data.first ?? worst)),
    ],
    legend: () => data.legend,
    matcher: (query) => matcher(query, [label, module, kind]),
    describe,
    selectionChanged: askForValues,
    overview: () => ({ title: "The outputs", facts: [...data.outputs, ["tensors", data.notes.at(-1)]] }),
    reveal: (row) => chart.viewport.reveal(row - 0.5, row + 0.5, 0),
    zoom: (factor) => chart.viewport.zoom(factor),
    reset: () => chart.viewport.reset(),
    table: {
      rows: () => rowsWhere(count, ui.isMatch ?? (() => true)).sort((one, other) => data.rank[one] - data.rank[other]),
      caption: (rows) =>
        data.outputsOnly
          ? `${counted(rows.length, "output")}, the worst first`
          : `${counted(rows.length, "tensor")}, by the error that they send to the outputs`,
      columns: [
        {
          title: data.outputsOnly ? "Output" : "Module",
          value: (row) => module.at(row) || label.at(row),
          isPath: true,
          width: "minmax(130px, 2fr)",
        },
        ...(data.outputsOnly ? [] : blame),
        ratio("SQNR", (row) => data.sqnr_db[row]),
        { title: "Max error", value: (row) => data.max_abs[row], format: formatNumber, width: "96px" },
      ],
    },
  };
});
