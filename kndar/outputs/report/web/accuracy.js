// Metrics of the model's unreviewed output against the labels.
const METRIC_DESCRIPTIONS = {
  overlap: "How well events and labels overlap in time, from 0 to 1. Each miss and false event counts as 0.",
  F1: "The balance of precision and recall, where a match has both ends within a second.",
  "labelled time": "The share of labelled time that was given the right action.",
  "median boundary error, s": "How far the end of a matched event usually is from its label's.",
  "false events an hour": "Events that match no label, in time that was both observed and labelled.",
  "repetition F1": "The balance of precision and recall of single repetitions.",
};
const MAX_CELL_OPACITY = 0.45;

const describeMetric = (name, value) => ({ name, value, description: METRIC_DESCRIPTIONS[name] });
const toMissedEvent = (label) => ({ ...label, label: label.id, review: "missed" });
const countMatches = (values, predicate) => values.filter(predicate).length;

/** Returns the scored labels and predicted events of `selections`, and their metrics, overlap first. */
function evaluateSelections(selections) {
  const scoredSelections = selections.filter(({ recording }) => recording.scoredS != null);
  const classIds = getSelectedClassIds();
  const labels = scoredSelections.flatMap((selection) => selection.labels);
  const events = scoredSelections
    .flatMap(({ recording }) => recording.events)
    .filter((event) => event.label != null && classIds.has(event.predicted))
    .filter((event) => !filters.outcome || event.outcome === filters.outcome);
  const matchedLabels = labels.filter((label) => label.overlap);
  const falseEventCount = countMatches(events, (event) => !event.matched);
  // Each match has two boundary errors, so their count is even.
  const errorsS = matchedLabels.flatMap((label) => label.errors).sort(compareNumbers);
  const middle = errorsS.length / 2;
  const medianErrorS = errorsS.length ? (errorsS[middle - 1] + errorsS[middle]) / 2 : null;

  const overlap = computeRatio(
    sumBy(matchedLabels, (label) => label.overlap),
    labels.length + falseEventCount,
  );
  const f1 = computeRatio(2 * countMatches(labels, (label) => label.exact), labels.length + events.length);
  const labelledS = sumBy(labels, (label) => label.end - label.start);
  const correctS = sumBy(labels, (label) => label.rightS);
  const scoredS = sumBy(scoredSelections, ({ recording }) => recording.scoredS);
  const metrics = [
    describeMetric("overlap", formatFixed(overlap, 3)),
    describeMetric("F1", formatFixed(f1, 3)),
    describeMetric("labelled time", formatPercent(computeRatio(correctS, labelledS))),
    describeMetric("median boundary error, s", formatFixed(medianErrorS, 2)),
    describeMetric(
      "false events an hour",
      formatFixed(computeRatio(SECONDS_PER_HOUR * falseEventCount, scoredS), 1),
    ),
  ];
  return { labels, events, metrics };
}

/** Returns the events in each cell of the confusion matrix, by the key `trueId:predictedId`. */
function groupByConfusionCell({ labels, events }) {
  const cells = new Map();
  function addToCell(key, event) {
    if (!cells.has(key)) cells.set(key, []);
    cells.get(key).push(event);
  }
  for (const label of labels) {
    // `label.event` counts from 1.
    addToCell(
      `${label.id}:${label.takenFor}`,
      label.recording.events[label.event - 1] ?? toMissedEvent(label),
    );
  }
  for (const event of events) {
    if (event.label === "background") addToCell(`background:${event.predicted}`, event);
  }
  return cells;
}

function createConfusionMatrix(cells, classIds) {
  const axisIds = [...classIds, "background"];
  const countEvents = (trueId, predictedId) => cells.get(`${trueId}:${predictedId}`)?.length ?? 0;

  function createCell(trueId, predictedId) {
    const count = countEvents(trueId, predictedId);
    const rowMax = Math.max(...axisIds.map((id) => countEvents(trueId, id)), 1);
    function filterByCell() {
      setFilters({ cell: `${trueId}:${predictedId}` });
      scrollToSection("events");
    }
    const title = `${getClassName(trueId)} taken for ${getClassName(predictedId)}`;
    const style = `background: rgb(37 99 201 / ${MAX_CELL_OPACITY * (count / rowMax)})`;
    return createElement("td", { style }, count ? createLinkButton(count, filterByCell, { title }) : "");
  }

  function createRow(trueId) {
    const heading = trueId === "background" ? getClassName(trueId) : `${trueId} ${getClassName(trueId)}`;
    return createElement(
      "tr",
      {},
      createElement("td", {}, heading),
      axisIds.map((id) => createCell(trueId, id)),
    );
  }

  const headings = axisIds.map((id) =>
    createElement("th", { title: getClassName(id) }, id === "background" ? "none" : id),
  );
  return createElement(
    "table",
    { id: "confusion" },
    createElement("tr", {}, createElement("th", {}, "True ↓ predicted →"), headings),
    axisIds.map(createRow),
  );
}

function createClassMetricsTable({ labels, events }, classIds) {
  const container = createElement("div");
  const computePrecision = (row) =>
    computeRatio(
      countMatches(row.events, (event) => event.matched),
      row.events.length,
    );
  const computeRecall = (row) =>
    computeRatio(
      countMatches(row.labels, (label) => label.overlap > 0),
      row.labels.length,
    );
  const setRows = createSortableTable(container, [
    { title: "Action", getValue: (row) => row.id, renderCell: createClassLabel },
    { title: "True", getValue: (row) => row.labels.length },
    { title: "Predicted", getValue: (row) => row.events.length },
    { title: "Precision", getValue: computePrecision, renderCell: formatPercent },
    { title: "Recall", getValue: computeRecall, renderCell: formatPercent },
  ]);
  setRows(
    classIds.map((id) => ({
      id,
      labels: labels.filter((label) => label.id === id),
      events: events.filter((event) => event.predicted === id),
    })),
  );
  return container;
}

function renderAccuracy(evaluation) {
  const cells = groupByConfusionCell(evaluation);
  const cellIds = new Set([...cells.keys()].flatMap((key) => key.split(":")));
  const classIds = [...cellIds]
    .filter((id) => id !== "background")
    .map(Number)
    .sort(compareNumbers);
  const metrics = [...evaluation.metrics];
  const isUnfiltered = !location.hash.slice(1);
  if ("repetition_f1" in data.metrics && isUnfiltered) {
    metrics.push(describeMetric("repetition F1", formatFixed(data.metrics.repetition_f1, 3)));
  }
  const trainingDrivers = data.metrics.drivers_in_training.filter(
    (name) => !filters.driver || name === filters.driver,
  );
  const scope = trainingDrivers.length
    ? `The model was trained on drivers of these names, which flatters it: ${trainingDrivers.join(", ")}.`
    : "Of the labelled drivers whom the model never saw.";
  getElement("scores").replaceChildren(
    createElement("p", {}, scope, " Verdicts count as labels."),
    createElement("div", { class: "figures" }, metrics.map(createTile)),
    createElement(
      "div",
      { class: "columns" },
      createClassMetricsTable(evaluation, classIds),
      createElement("div", { class: "scrolls" }, createConfusionMatrix(cells, classIds)),
    ),
    createElement(
      "ul",
      { class: "muted" },
      metrics.map(({ name, description }) => createElement("li", {}, `${name}: ${description}`)),
      createElement(
        "li",
        {},
        "Precision is the share of events that match a label, and recall the share of labels that an event matches.",
      ),
    ),
  );
}
