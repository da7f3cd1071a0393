// The table of events, and the timelines to which its rows link.
const TIMELINES_PER_PAGE = 10;
const ZOOM_MARGIN_S = 10;

/** Returns the event's pose as a stick figure, and its thumbnail if the report has one. */
function createPoseSketch(event) {
  const joints = event.joints ?? [];
  const bones = data.bones
    .filter(([startIndex, endIndex]) => joints[startIndex] && joints[endIndex])
    .map(([startIndex, endIndex, side]) => {
      const [x1, y1] = joints[startIndex];
      const [x2, y2] = joints[endIndex];
      return createElement("line", { class: side, x1, y1, x2, y2 });
    });
  const [nose] = joints;
  const head = nose ? createElement("circle", { cx: nose[0], cy: nose[1], r: 5, fill: MUTED_COLOUR }) : null;
  const figure = joints.length
    ? createElement("svg", { class: "sketch", viewBox: "0 0 100 100" }, bones, head)
    : null;
  const thumbnail = event.picture
    ? createElement("img", { class: "thumbnail", src: event.picture, alt: "the middle of the event" })
    : null;
  return createElement("span", {}, figure, thumbnail);
}

/** Returns the event's start on the camera's clock, or "" if that is unknown. */
function formatClockTime({ recording, start }) {
  if (!recording.startedAt) return "";
  const timestamp = new Date(Date.parse(`${recording.startedAt}Z`) + 1000 * start);
  return timestamp.toISOString().slice(0, "YYYY-MM-DDTHH:MM:SS".length).replace("T", " ");
}

function describeReviewDecision(event) {
  const isReclassified = event.review === "corrected" && event.predicted !== event.id;
  return isReclassified ? `corrected from ${getClassName(event.predicted)}` : (event.review ?? "");
}

function describeRunnerUp({ runnerUp }) {
  if (!runnerUp) return null;
  const [classId, probability] = runnerUp;
  return `${getClassName(classId ?? "background")}, ${formatPercent(probability)}`;
}

function listEventColumns(zoomToEvent) {
  const renderAction = (_, event) =>
    createElement(
      "span",
      { class: event.review ?? false },
      createClassLabel(event.id),
      event.side && ` (${event.side})`,
    );
  const renderReasons = (_, event) =>
    createElement(
      "ul",
      {},
      (event.reasons ?? []).map((reason) => createElement("li", {}, reason)),
    );
  const hasClockTimes = data.recordings.some((recording) => recording.startedAt);
  const clockTimeColumn = {
    title: "Clock time",
    getValue: (event) => (event.clockTime ??= formatClockTime(event)),
  };
  return [
    { title: "Confidence", getValue: (event) => event.confidence, renderCell: formatPercent },
    { title: "Action", getValue: (event) => getClassName(event.id), renderCell: renderAction },
    { title: "Driver", getValue: (event) => event.recording.driver },
    { title: "Video", getValue: (event) => event.recording.id },
    { title: "Event", getValue: (event) => event.number },
    {
      title: "Start",
      getValue: (event) => event.start,
      renderCell: (startS, event) => createLinkButton(formatTime(startS), () => zoomToEvent(event)),
    },
    { title: "End", getValue: (event) => event.end, renderCell: (endS) => formatTime(endS) },
    ...(hasClockTimes ? [clockTimeColumn] : []),
    { title: "Verdict", getValue: describeReviewDecision },
    { title: "Label", getValue: (event) => (event.label == null ? "" : getClassName(event.label)) },
    {
      title: "Runner-up",
      getValue: (event) => event.runnerUp?.[1],
      renderCell: (_, event) => describeRunnerUp(event),
    },
    { title: "Pose", renderCell: (_, event) => createPoseSketch(event) },
    { title: "Driven by", renderCell: renderReasons },
  ];
}

/** Creates the events table and the timelines, and returns a function that fills both. */
function createEventViews() {
  let timelineSelections = [];
  const setTimelines = createPaginatedView(getElement("timelines"), TIMELINES_PER_PAGE, (selections) =>
    selections.map(createTimeline),
  );

  function zoomToEvent({ recording, start, end }) {
    recording.zoom = [Math.max(start - ZOOM_MARGIN_S, 0), end + ZOOM_MARGIN_S];
    const index = Math.max(
      timelineSelections.findIndex((selection) => selection.recording === recording),
      0,
    );
    const indexInPage = index % TIMELINES_PER_PAGE;
    setTimelines(timelineSelections, index - indexInPage);
    getElement("timelines").querySelectorAll(".timeline")[indexInPage]?.focus();
  }

  const setEventRows = createSortableTable(getElement("events"), listEventColumns(zoomToEvent));
  return function renderEvents(selections, events) {
    const hidesEmptyTimelines = filters.actions || filters.outcome;
    timelineSelections = selections.filter(
      (selection) => !hidesEmptyTimelines || selection.events.length || selection.labels.length,
    );
    setTimelines(timelineSelections);
    setEventRows(events);
  };
}
