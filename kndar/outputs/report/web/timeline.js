// One recording's zoomable timeline, with a row for each track and one for its labels.
const ROW_HEIGHT_PX = 22;
const TICK_ROW_HEIGHT_PX = 20;
const TICK_STEPS_S = [0.5, 1, 2, 5, 10, 30, 60, 120, 300, 600, 1800, 3600];
const MAX_TICK_STEP_S = 14400;
const MAX_TICK_INTERVALS = { narrow: 5, wide: 12 };
const NARROW_WINDOW_PX = 600;
const MIN_DRAG_PX = 4;
const MIN_ZOOM_S = 1;
// How far each key moves the start and the end of the visible span, as fractions of its duration.
const ZOOM_KEY_SHIFTS = {
  "+": [0.25, -0.25],
  "=": [0.25, -0.25],
  "-": [-0.5, 0.5],
  ArrowLeft: [-0.3, -0.3],
  ArrowRight: [0.3, 0.3],
};

function createTimeline(selection) {
  const { recording } = selection;
  const details = [`driver ${recording.driver}`, ...recording.details, recording.status].join(" · ");
  const gazeTimes = recording.looking.map(([region, seconds]) => `${region} ${formatTime(seconds, 0)}`);
  const createNote = (text) => createElement("p", { class: "muted" }, text);
  return createElement(
    "div",
    { class: "recording" },
    createElement(
      "h3",
      {},
      `${recording.id} `,
      createElement("span", { class: "muted", style: "font-weight: normal" }, details),
    ),
    createTimelineStrip(selection),
    gazeTimes.length ? createNote(`Time looking at: ${gazeTimes.join(" · ")}`) : null,
    recording.reason ? createNote(recording.reason) : null,
  );
}

function createTimelineStrip({ recording, events, labels }) {
  const tracks = Object.keys(recording.unobserved);
  const labelRow = tracks.length;
  const tickRow = recording.covered.length ? labelRow + 1 : labelRow;
  const strip = createElement("div", {
    class: "timeline",
    tabindex: 0,
    role: "img",
    "aria-label": `Timeline of ${recording.id}`,
    style: `height: ${ROW_HEIGHT_PX * tickRow + TICK_ROW_HEIGHT_PX}px`,
  });
  const durationS = Math.max(recording.duration, ...recording.labels.map((label) => label.end), MIN_ZOOM_S);
  const fullSpan = [0, durationS];
  let [visibleStartS, visibleEndS] = recording.zoom ?? fullSpan;

  /** Returns an element for a span on `row`, or null if the span is outside the visible one. */
  function createBlock(cssClass, row, [startS, endS], attributes = {}, text = null) {
    if (endS <= visibleStartS || startS >= visibleEndS) return null;
    const toPercent = (timeS) =>
      (100 * (clampValue(timeS, visibleStartS, visibleEndS) - visibleStartS)) / (visibleEndS - visibleStartS);
    const position = `top: ${ROW_HEIGHT_PX * row}px; left: ${toPercent(startS)}%; width: ${toPercent(endS) - toPercent(startS)}%`;
    return createElement(
      "div",
      { ...attributes, class: cssClass, style: `${position}; ${attributes.style ?? ""}` },
      text,
    );
  }

  function createSegmentBlock(cssClass, row, { id, start, end }) {
    const title = `${getClassName(id)}, ${formatTime(start)} to ${formatTime(end)}`;
    return createBlock(
      cssClass,
      row,
      [start, end],
      { style: `background: ${getClassColour(id)}`, title },
      getClassName(id),
    );
  }

  function createUnobservedBlocks(track, row) {
    const spans = recording.observedS ? recording.unobserved[track] : [fullSpan];
    return spans.map((span) => createBlock("unobserved", row, span, { title: `${track}: not observed` }));
  }

  function createTicks() {
    const maxIntervals = innerWidth < NARROW_WINDOW_PX ? MAX_TICK_INTERVALS.narrow : MAX_TICK_INTERVALS.wide;
    const minStepS = (visibleEndS - visibleStartS) / maxIntervals;
    const stepS = TICK_STEPS_S.find((seconds) => seconds >= minStepS) ?? MAX_TICK_STEP_S;
    return Array.from({ length: MAX_TICK_INTERVALS.wide + 1 }, (_, index) => {
      const timeS = (Math.ceil(visibleStartS / stepS) + index) * stepS;
      return createBlock("tick", tickRow, [timeS, timeS + stepS], {}, formatTime(timeS, stepS < 1 ? 1 : 0));
    });
  }

  function zoomToSpan(span) {
    recording.zoom = span;
    [visibleStartS, visibleEndS] = span;
    const getTrackRow = (event) => Math.max(tracks.indexOf(data.tracks[event.id]), 0);
    const blocks = [
      tracks.map((track, row) => createBlock("lane", row, fullSpan, {}, tracks.length > 1 ? track : null)),
      recording.covered.map((coveredSpan) => createBlock("lane lower", labelRow, coveredSpan, {}, "labels")),
      tracks.flatMap(createUnobservedBlocks),
      events.map((event) => createSegmentBlock(`action ${event.review ?? ""}`, getTrackRow(event), event)),
      labels.map((label) => createSegmentBlock("action lower", labelRow, label)),
      createTicks(),
    ];
    strip.replaceChildren(...blocks.flat().filter(Boolean));
  }

  function getPointerTime({ clientX }) {
    const fraction = clampValue((clientX - strip.getBoundingClientRect().left) / strip.clientWidth, 0, 1);
    return visibleStartS + fraction * (visibleEndS - visibleStartS);
  }

  strip.onpointerdown = (downEvent) => {
    const getDraggedSpan = (event) => [getPointerTime(downEvent), getPointerTime(event)].sort(compareNumbers);
    strip.setPointerCapture(downEvent.pointerId);
    strip.onpointermove = (event) => {
      strip.querySelector(".selection")?.remove();
      strip.append(createBlock("selection", 0, getDraggedSpan(event)) ?? "");
    };
    strip.onpointerup = strip.onpointercancel = (event) => {
      strip.onpointermove = strip.onpointerup = strip.onpointercancel = null;
      strip.querySelector(".selection")?.remove();
      const isDrag = event.type === "pointerup" && Math.abs(event.clientX - downEvent.clientX) > MIN_DRAG_PX;
      if (isDrag) zoomToSpan(getDraggedSpan(event));
    };
  };
  strip.ondblclick = () => zoomToSpan(fullSpan);
  strip.onkeydown = ({ key }) => {
    const [startShift, endShift] = ZOOM_KEY_SHIFTS[key] ?? [0, 0];
    const visibleS = visibleEndS - visibleStartS;
    const startS = Math.max(visibleStartS + startShift * visibleS, 0);
    const endS = Math.min(visibleEndS + endShift * visibleS, durationS);
    if (endS - startS >= MIN_ZOOM_S) zoomToSpan([startS, endS]);
  };
  zoomToSpan([visibleStartS, visibleEndS]);
  return strip;
}
