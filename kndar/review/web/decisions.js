// The queue of review items, and the actions that save decisions about them.
const ADDED_EVENT_MARGIN_S = 2;
const SEEK_MARGIN_S = 4;

const data = JSON.parse(getElement("data").textContent);
const recordings = new Map(data.recordings.map((recording) => [recording.id, recording]));
const generateId = () => crypto.getRandomValues(new Uint32Array(4)).join("-");
const tabId = (sessionStorage.tab ??= generateId());

let queue = [];
/** The start of the event that the user is adding, or null. */
let markedStartS = null;
/** The events of the recording that is being watched whole. */
let watchedEvents = [];
const skippedSubjects = [];
const undoStack = [];

const getCurrentItem = () => queue[0];
const isEventItem = () => ["event", "near miss"].includes(getCurrentItem().kind);
const roundTime = (timeS) => Number(timeS.toFixed(2));

async function refillQueue() {
  const queuedSubjects = new Set(queue.map((reviewItem) => reviewItem.subject));
  const response = await sendRequest("POST", "queue", { tab: tabId }, skippedSubjects);
  const reviewItems = await response.json();
  queue.push(...reviewItems.filter((reviewItem) => !queuedSubjects.has(reviewItem.subject)));
}

async function fetchWatchedEvents() {
  if (getCurrentItem()?.kind !== "watch") return [];
  const response = await sendRequest("GET", "events", { video: getCurrentItem().video });
  return response.json();
}

/** Plays the head of the queue from `timeS`, and requests more items. */
async function openCurrentItem(timeS = 0) {
  markedStartS = null;
  const wasQueueEmpty = !getCurrentItem();
  if (!wasQueueEmpty) startPlayback(timeS);
  renderItem();
  watchedEvents = await fetchWatchedEvents();
  await refillQueue();
  if (wasQueueEmpty) {
    if (getCurrentItem()) startPlayback(0);
    else clearVideo();
  }
  renderItem();
}

function openNextItem() {
  queue.shift();
  return openCurrentItem(getCurrentItem()?.resumeTimeS ?? 0);
}

function inferDecision({ predicted, class_id, start_s, end_s }) {
  if (!predicted) return "added";
  return predicted.join() === [class_id, start_s, end_s].join() ? "confirmed" : "corrected";
}

/** Saves the current item with `changes`. The page changes only after the store has accepted it. */
async function saveDecision(changes, decision) {
  const previousItem = getCurrentItem();
  const changedItem = { ...previousItem, ...changes };
  const { subject, class_id, start_s, end_s, predicted } = changedItem;
  const id = generateId();
  const entry = {
    id,
    subject,
    review: decision ?? inferDecision(changedItem),
    class_id,
    start_s,
    end_s,
    predicted,
  };
  await sendRequest("POST", "verdict", { video: changedItem.video }, entry).catch((error) => {
    throw Error(`Not saved. ${error.message}`);
  });
  const isNewEvent = subject !== previousItem.subject;
  undoStack.push({ id, previousItem, isNewEvent });
  if (isNewEvent) queue.unshift(changedItem);
  else queue[0] = changedItem;
}

async function confirmItem() {
  if (getCurrentItem().kind !== "watch") await saveDecision({}, isEventItem() ? null : "clean");
  await openNextItem();
}

async function rejectItem() {
  if (!isEventItem()) return showError(Error("If something happens here, press its class's key"));
  await saveDecision({}, "rejected");
  await openNextItem();
}

function skipItem() {
  skippedSubjects.push(getCurrentItem().subject);
  return openNextItem();
}

/** Saves the playhead's time as the event's `field`, which is start_s or end_s. */
async function moveBoundary(field) {
  if (isEventItem()) await saveDecision({ [field]: roundTime(getPlayheadTime()) });
}

function toggleStartMark() {
  markedStartS = markedStartS == null ? getPlayheadTime() : null;
}

/** Gives the current event the class `classId`, or adds an event of that class. */
async function assignClass(classId) {
  const reviewItem = getCurrentItem();
  const isMarked = markedStartS != null;
  if (isEventItem() && !isMarked) {
    await saveDecision({ class_id: classId });
    return openNextItem();
  }
  if (reviewItem.kind === "watch" && !isMarked) {
    throw Error("Press A where the event starts, and then its class where it ends");
  }
  const [startS, endS] = isMarked
    ? [markedStartS, getPlayheadTime()].sort(compareNumbers).map(roundTime)
    : reviewItem.shown;
  const { duration } = recordings.get(reviewItem.video);
  reviewItem.resumeTimeS = getPlayheadTime();
  await saveDecision({
    subject: generateId(),
    kind: "near miss",
    isAdded: true,
    class_id: classId,
    start_s: startS,
    end_s: endS,
    shown: [Math.max(startS - ADDED_EVENT_MARGIN_S, 0), Math.min(endS + ADDED_EVENT_MARGIN_S, duration)],
    predicted: null,
    confidence: null,
    side: null,
    runner_up: null,
    resumeTimeS: 0,
  });
  await openCurrentItem();
}

async function undoDecision() {
  if (!undoStack.length) return;
  const { id, previousItem, isNewEvent } = undoStack.at(-1);
  await sendRequest("DELETE", "verdict", { video: previousItem.video, id });
  undoStack.pop();
  if (isNewEvent && getCurrentItem()?.isAdded) queue.shift();
  queue = [previousItem, ...queue.filter((reviewItem) => reviewItem.subject !== previousItem.subject)];
  await openCurrentItem();
}

function watchRecording(videoId, timeS = 0) {
  if (!recordings.has(videoId)) throw Error(`There is no recording ${videoId}`);
  const watchItem = {
    kind: "watch",
    subject: "watch",
    video: videoId,
    shown: [0, recordings.get(videoId).duration],
  };
  queue = [watchItem, ...queue.filter((reviewItem) => reviewItem.kind !== "watch")];
  return openCurrentItem(timeS);
}

function openWatchedEvent(event) {
  getCurrentItem().resumeTimeS = getPlayheadTime();
  queue.unshift(event);
  return openCurrentItem();
}

/** Moves the playhead by `offsetS`. Seeking beyond an event's `shown` span extends the span. */
function seekPlayhead(offsetS) {
  const reviewItem = getCurrentItem();
  const { duration } = recordings.get(reviewItem.video);
  const timeS = clampValue(getPlayheadTime() + offsetS, 0, duration);
  const [startS, endS] = reviewItem.shown;
  if (isEventItem() && (timeS < startS || timeS > endS)) {
    const extendedStartS = Math.min(startS, Math.max(timeS - SEEK_MARGIN_S, 0));
    const extendedEndS = Math.max(endS, Math.min(timeS + SEEK_MARGIN_S, duration));
    queue[0] = { ...reviewItem, shown: [extendedStartS, extendedEndS] };
  }
  startPlayback(timeS, video.paused && playback.isReady);
}
