// The filters. They are stored in the URL's fragment, and select the content of every section.
const FILTER_NAMES = ["driver", "actions", "together", "from", "to", "outcome", "cell"];
const INPUT_FILTER_NAMES = ["driver", "from", "to", "outcome"];
let filters = {};

/** Turns each event and label, which is embedded as an array, into an object that refers to its recording. */
function unpackRecordings() {
  for (const recording of data.recordings) {
    const unpackRow = (fieldNames, values) => ({
      recording,
      ...Object.fromEntries(fieldNames.map((name, index) => [name, values[index]])),
    });
    recording.events = recording.events.map((values) => unpackRow(data.eventFields, values));
    recording.labels = recording.labels.map((values) => unpackRow(data.labelFields, values));
  }
}

function setFilters(changes) {
  const activeFilters = Object.entries({ ...filters, ...changes }).filter(([, value]) => value);
  location.hash = new URLSearchParams(activeFilters).toString();
}

function readFilters() {
  const parameters = new URLSearchParams(location.hash.slice(1));
  return Object.fromEntries(FILTER_NAMES.map((name) => [name, parameters.get(name) ?? ""]));
}

/** Returns a selection for each recording that matches `filters`: it, and its matching events and labels. */
function selectRecordings() {
  const { driver, from, to, outcome } = filters;
  const classIds = getSelectedClassIds();
  const isSelectedSegment = (segment) =>
    classIds.has(segment.id) && (!outcome || segment.outcome === outcome);
  const isInDateRange = (day) => (!from || day >= from) && (!to || (day && day <= to));
  return data.recordings
    .filter((recording) => (!driver || recording.driver === driver) && isInDateRange(recording.day))
    .map((recording) => ({
      recording,
      events: recording.events.filter(isSelectedSegment),
      labels: recording.labels.filter(isSelectedSegment),
    }));
}

function getSelectedClassIds() {
  const ids = filters.actions ? filters.actions.split(",") : Object.keys(data.classes);
  return new Set(ids.map(Number));
}

function createClassCheckbox(id) {
  function applyCheckedClasses() {
    const checkedIds = [...getElement("actions").querySelectorAll(":checked")].map(
      (checkbox) => checkbox.value,
    );
    setFilters({ actions: checkedIds.join(), cell: "" });
  }
  const checkbox = createElement("input", { type: "checkbox", value: id, change: applyCheckedClasses });
  return createElement("label", {}, checkbox, createClassLabel(Number(id)));
}

function initializeFilterControls() {
  const drivers = [...new Set(data.recordings.map((recording) => recording.driver))].sort(compareText);
  getElement("driver").append(...drivers.map((name) => createElement("option", { value: name }, name)));
  getElement("actions").append(...Object.keys(data.classes).map(createClassCheckbox));
  for (const name of INPUT_FILTER_NAMES) {
    getElement(name).onchange = () => setFilters({ [name]: getElement(name).value });
  }
  getElement("together").onchange = () => setFilters({ together: getElement("together").checked ? "1" : "" });
  getElement("phones").hidden = data.phoneUse.length < 2;
  getElement("phones").onclick = () => setFilters({ actions: data.phoneUse.join(), together: "1", cell: "" });
  getElement("clear").onclick = () => (location.hash = "");
  getElement("dates").hidden = !data.recordings.some((recording) => recording.day);
}

/** Sets the controls and the summary line to the values of `filters`. */
function renderFilters() {
  for (const name of INPUT_FILTER_NAMES) getElement(name).value = filters[name];
  getElement("together").checked = Boolean(filters.together);
  const classIds = filters.actions ? [...getSelectedClassIds()] : [];
  for (const checkbox of getElement("actions").querySelectorAll("input")) {
    checkbox.checked = classIds.includes(Number(checkbox.value));
  }
  const [trueClass, predictedClass] = filters.cell.split(":").map(getClassName);
  const descriptions = [
    filters.driver && `driver ${filters.driver}`,
    classIds.map(getClassName).join(", "),
    filters.from && `from ${filters.from}`,
    filters.to && `to ${filters.to}`,
    filters.outcome && `only ${filters.outcome} events`,
    filters.cell && `events of ${trueClass} that the model took for ${predictedClass}`,
  ].filter(Boolean);
  getElement("filter-summary").textContent = descriptions.length ? `Showing ${descriptions.join("; ")}.` : "";
}
