// The review page's entry point: its key bindings, and the rendering of the current review item.
const CLASS_KEYS = "1234567890bcdefghijlmopqrtvxz";
const KEY_LABELS = { " ": "Space", ArrowLeft: "←", ArrowRight: "→" };
const SEEK_STEP_S = 1;
const PLAYHEAD_REFRESH_MS = 80;

const classNames = new Map(data.classes);
const commandBindings = [
  { key: "y", title: "Yes", action: confirmItem },
  { key: "n", title: "No", action: rejectItem },
  { key: "[", title: "Starts here", action: () => moveBoundary("start_s") },
  { key: "]", title: "Ends here", action: () => moveBoundary("end_s") },
  { key: "a", title: "Add an event from here", action: toggleStartMark },
  { key: "u", title: "Undo", action: undoDecision, requiresItem: false },
  { key: "k", title: "Skip", action: skipItem },
  { key: " ", title: "Pause", action: togglePause },
  { key: "ArrowLeft", title: "Back", action: () => seekPlayhead(-SEEK_STEP_S) },
  { key: "ArrowRight", title: "Forward", action: () => seekPlayhead(SEEK_STEP_S) },
  { key: "s", title: "Skeleton", action: toggleSkeleton },
  {
    key: "w",
    title: "Watch the whole recording",
    action: () => watchRecording(getCurrentItem().video, getPlayheadTime()),
  },
];
const classBindings = data.classes.map(([classId, name], index) => ({
  key: CLASS_KEYS[index],
  title: name,
  action: () => assignClass(classId),
}));

let pendingActions = Promise.resolve();
let failureCount = 0;

/** Runs actions in order. A failure cancels the waiting ones, which would apply to the wrong item. */
function enqueueAction(action, requiresItem = true) {
  const failureCountOnEnqueue = failureCount;
  pendingActions = pendingActions.then(async () => {
    try {
      if (failureCount === failureCountOnEnqueue && (getCurrentItem() || !requiresItem)) {
        getElement("error").textContent = "";
        await action();
      }
    } catch (error) {
      failureCount += 1;
      showError(error);
    }
    renderItem();
  });
}

function showError(error) {
  getElement("error").textContent = `${error.message}.`;
}

function getQuestion(reviewItem) {
  if (markedStartS != null) return `From ${formatTime(markedStartS)}: press the class's key where it ends.`;
  if (!reviewItem) return "Nothing is left to review.";
  const name = classNames.get(reviewItem.class_id) + (reviewItem.side ? ` (${reviewItem.side})` : "");
  const questions = {
    event: `Is this ${name}?`,
    "near miss": reviewItem.isAdded
      ? `Added ${name}. Move its ends, or press Y.`
      : `Did the model miss ${name} here?`,
    stretch: "Is this plain driving, but for what you have added?",
    watch: "Watching. Press Y to go back to the queue.",
  };
  return questions[reviewItem.kind];
}

function describeItem(reviewItem) {
  const details = [`driver ${recordings.get(reviewItem.video).driver}`, reviewItem.video, reviewItem.at];
  if (isEventItem()) details.push(`${formatTime(reviewItem.start_s)} to ${formatTime(reviewItem.end_s)}`);
  if (reviewItem.confidence != null) details.push(`confidence ${formatPercent(reviewItem.confidence)}`);
  if (reviewItem.runner_up) {
    const [classId, probability] = reviewItem.runner_up;
    details.push(`or ${classNames.get(classId) ?? "no action"}, ${formatPercent(probability)}`);
  }
  return details.filter(Boolean).join(" · ");
}

function createWatchedEventButton(event) {
  const text = `${formatTime(event.start_s)} ${classNames.get(event.class_id)} ${event.review ?? ""}`;
  return createElement("button", { click: () => enqueueAction(() => openWatchedEvent(event)) }, text);
}

function renderItem() {
  const reviewItem = getCurrentItem();
  getElement("question").textContent = getQuestion(reviewItem);
  getElement("about").textContent = reviewItem ? describeItem(reviewItem) : "";
  getElement("status").textContent = `${undoStack.length} saved`;
  getElement("events").replaceChildren(...watchedEvents.map(createWatchedEventButton));
}

/** Returns the span of the event that is being added or reviewed, or null. */
function getHighlightedSpan(reviewItem, playheadS) {
  if (markedStartS != null) return [markedStartS, playheadS].sort(compareNumbers);
  return reviewItem && isEventItem() ? [reviewItem.start_s, reviewItem.end_s] : null;
}

function renderPlayhead() {
  const reviewItem = getCurrentItem();
  const playheadS = getPlayheadTime() ?? 0;
  const [barStartS, barEndS] = reviewItem?.shown ?? [0, 1];
  const toPercent = (durationS) => (100 * durationS) / (barEndS - barStartS);
  const createBlock = (cssClass, startS, endS) =>
    createElement("div", {
      class: cssClass,
      style: `left: ${toPercent(startS - barStartS)}%; width: ${toPercent(endS - startS)}%`,
    });

  const blocks = watchedEvents
    .filter((event) => event.review !== "rejected")
    .map((event) => createBlock("other", event.start_s, event.end_s));
  const span = getHighlightedSpan(reviewItem, playheadS);
  if (span) blocks.push(createBlock("", ...span));
  getElement("bar").replaceChildren(...blocks, createBlock("now", playheadS, playheadS));
  video.classList.toggle("inside", span != null && clampValue(playheadS, ...span) === playheadS);

  const position = `${formatTime(playheadS)} of ${formatTime(barStartS)} to ${formatTime(barEndS)}`;
  const loadingNote = playback.isReady ? "" : " · making the clip…";
  getElement("time").textContent = reviewItem ? position + loadingNote : "";
}

function createBindingButton({ key, title, action, requiresItem }) {
  const keyLabel = createElement("kbd", {}, KEY_LABELS[key] ?? key?.toUpperCase());
  return createElement("button", { click: () => enqueueAction(action, requiresItem) }, keyLabel, title);
}

function handleKeyDown(event) {
  const binding = [...commandBindings, ...classBindings].find(
    ({ key }) => key?.toLowerCase() === event.key.toLowerCase(),
  );
  if (!binding || event.target === getElement("recording")) return;
  // Many keyboards type brackets with AltGr.
  const isBrowserShortcut = (event.ctrlKey || event.metaKey || event.altKey) && !"[]".includes(event.key);
  // Auto-repeat must not save a decision for one event after another.
  const isUnwantedRepeat = event.repeat && !binding.key.startsWith("Arrow");
  if (isBrowserShortcut || isUnwantedRepeat) return;
  event.preventDefault();
  enqueueAction(binding.action, binding.requiresItem);
}

getElement("keys").append(...commandBindings.map(createBindingButton));
getElement("classes").append(...classBindings.map(createBindingButton));
getElement("recordings").append(
  ...data.recordings.map(({ id, driver }) => createElement("option", { value: id }, driver)),
);
getElement("recording").onchange = () => {
  getElement("recording").blur();
  enqueueAction(() => watchRecording(getElement("recording").value), false);
};
getElement("bar").onclick = ({ offsetX }) => {
  if (!getCurrentItem()) return;
  const [startS, endS] = getCurrentItem().shown;
  startPlayback(startS + (offsetX / getElement("bar").clientWidth) * (endS - startS));
};
addEventListener("keydown", handleKeyDown);
setInterval(renderPlayhead, PLAYHEAD_REFRESH_MS);
enqueueAction(openCurrentItem, false);
