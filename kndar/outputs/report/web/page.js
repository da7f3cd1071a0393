// The report's entry point, which renders every section again when the filters change.
const WARNINGS_PER_PAGE = 20;

function scrollToSection(id) {
  getElement(id).scrollIntoView();
  getElement(id).firstElementChild.focus({ preventScroll: true });
}

/** Returns the warnings about `selections`, and those about the dataset if no recording is filtered out. */
function listWarnings(selections) {
  const videoIds = new Set(selections.map(({ recording }) => recording.id));
  const recordingWarnings = [...data.setAside, ...data.cameras]
    .filter(([videoId]) => videoIds.has(videoId))
    .map(([videoId, text]) => `Video ${videoId}: ${text}`);
  const filtersRecordings = filters.driver || filters.from || filters.to;
  return filtersRecordings ? recordingWarnings : [...recordingWarnings, ...data.problems];
}

/** Returns the rows of the events table. `evaluation` is null if the run has no labels. */
function selectEvents(selections, evaluation) {
  if (evaluation && filters.cell) return groupByConfusionCell(evaluation).get(filters.cell) ?? [];
  const events = selections.flatMap((selection) => selection.events);
  if (!evaluation || filters.outcome !== "wrong") return events;
  return [...events, ...evaluation.labels.filter((label) => !label.event).map(toMissedEvent)];
}

function renderTotals(selections, events, evaluation, warningCount) {
  const rejectedCount = countMatches(events, (event) => event.review === "rejected");
  const observedS = sumBy(selections, ({ recording }) => recording.observedS);
  const totals = [
    { name: "recordings", value: selections.length },
    { name: "drivers", value: new Set(selections.map(({ recording }) => recording.driver)).size },
    {
      name: "observed hours",
      value: formatFixed(observedS / SECONDS_PER_HOUR, 2),
      description: "Time in which the driver could be judged.",
    },
    { name: "events", value: events.length - rejectedCount, description: "Rejected events are not counted." },
  ];
  if (rejectedCount) totals.push({ name: "rejected", value: rejectedCount });
  if (evaluation && !data.metrics.drivers_in_training.length) {
    const [overlap] = evaluation.metrics;
    totals.push(overlap);
  }
  totals.push({ name: "need attention", value: warningCount });
  getElement("totals").replaceChildren(...totals.map(createTile));
}

function renderReport() {
  filters = readFilters();
  // The rates also include the recordings of earlier runs.
  const selectionsToDate = selectRecordings();
  const selections = selectionsToDate.filter(({ recording }) => !recording.earlier);
  const evaluation = data.metrics ? evaluateSelections(selections) : null;
  const events = selectEvents(selections, evaluation);
  const warnings = listWarnings(selections);
  renderFilters();
  getElement("legend").replaceChildren(...[...getSelectedClassIds()].map(createClassLabel));
  renderEvents(selections, events);
  renderRates(selectionsToDate);
  if (evaluation) renderAccuracy(evaluation);
  setWarnings(warnings);
  renderTotals(selections, events, evaluation, warnings.length);
}

function setPrinting(value) {
  isPrinting = value;
  renderReport();
}

unpackRecordings();
const renderEvents = createEventViews();
const renderRates = createRateTables();
const setWarnings = createPaginatedView(getElement("attention"), WARNINGS_PER_PAGE, (warnings) =>
  createElement(
    "ul",
    {},
    warnings.map((warning) => createElement("li", {}, warning)),
  ),
);

if (!data.metrics) getElement("accuracy").remove();
if (data.training.length) renderTraining();
else getElement("training").remove();
initializeFilterControls();
renderReport();
for (const { id, firstElementChild: heading } of document.querySelectorAll("section")) {
  document.querySelector("nav").append(createLinkButton(heading.textContent, () => scrollToSection(id)));
}
addEventListener("hashchange", renderReport);
addEventListener("beforeprint", () => setPrinting(true));
addEventListener("afterprint", () => setPrinting(false));
matchMedia("print").onchange = ({ matches }) => setPrinting(matches);
