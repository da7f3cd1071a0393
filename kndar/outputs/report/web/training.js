// Each scorer's held-out learning curves and feature importances.
const PLOT_AREA_PX = { left: 34, right: 274, top: 22, bottom: 130 };
const IMPORTANCE_BAR_PX = 200;
const SCORERS_PER_PAGE = 3;

function createLearningCurve(title, values) {
  if (!values.length) return null;
  const { left, right, top, bottom } = PLOT_AREA_PX;
  const maxValue = Math.max(...values) || 1;
  const lastRound = Math.max(values.length - 1, 1);
  const points = values.map(
    (value, round) =>
      `${left + ((right - left) * round) / lastRound},${bottom - ((bottom - top) * value) / maxValue}`,
  );
  const createText = (x, y, text, anchor) =>
    createElement("text", { x, y, "text-anchor": anchor, fill: MUTED_COLOUR }, text);
  return createElement(
    "svg",
    { class: "curve" },
    createElement("polyline", {
      points: `${left},${top} ${left},${bottom} ${right},${bottom}`,
      style: "stroke: #dfe3e9",
    }),
    createElement("polyline", { points: points.join(" ") }),
    createText(left, top - 10, `${title}, on held-out drivers`, "start"),
    createText(left - 4, top + 6, maxValue.toFixed(2), "end"),
    createText(left - 4, bottom + 2, "0", "end"),
    createText(right, bottom + 14, `${values.length} rounds`, "end"),
  );
}

function createImportanceRow([featureName, importance]) {
  const bar = createElement("i", { class: "bar", style: `width: ${IMPORTANCE_BAR_PX * importance}px` });
  return createElement(
    "tr",
    {},
    createElement("td", {}, featureName),
    createElement("td", {}, bar, formatPercent(importance)),
  );
}

function renderTraining() {
  const renderScorer = ({ title, loss, error, importances }) => [
    createElement("h3", {}, title),
    createElement(
      "div",
      { class: "columns" },
      createLearningCurve("Log loss", loss),
      createLearningCurve("Error", error),
      createElement("table", {}, importances.map(createImportanceRow)),
    ),
  ];
  const setScorers = createPaginatedView(getElement("training"), SCORERS_PER_PAGE, (scorers) =>
    scorers.flatMap(renderScorer),
  );
  setScorers(data.training);
}
