// Requests to the server, and the player, which loops over the `shown` span of the current review item.
// A long span plays as several clips, so that the first one is ready soon.
const MAX_CLIP_S = 12;
const MAX_CACHED_CLIPS = 40;
const CLIP_BOUNDARY_TOLERANCE_S = 1e-3;
const END_TOLERANCE_S = 0.01;

const video = getElement("video");
const clipCache = new Map();
let showsSkeleton = false;
/** The clip that is playing or loading: its `start`, `end` and `url`, `seekTimeS` and `isReady`. */
let playback = { start: 0 };

const ignoreError = () => {};

async function sendRequest(method, path, query, body) {
  const token = new URLSearchParams(location.search).get("token");
  const url = `${path}?${new URLSearchParams({ ...query, token })}`;
  const options = body
    ? {
        body: JSON.stringify(body),
        headers: { "Content-Type": "application/json" },
        keepalive: path === "verdict",
      }
    : {};
  const response = await fetch(url, { method, ...options }).catch(() => {
    throw Error("The server does not answer");
  });
  if (!response.ok) {
    const { error } = await response.json().catch(() => ({}));
    throw Error(error ?? `The server answered ${response.status}`);
  }
  return response;
}

/** Returns the clip of `reviewItem` that contains `timeS`. Its `url` is a promise, since it may be loading. */
function getClip(reviewItem, timeS) {
  const [startS, endS] = reviewItem.shown;
  const durationS = endS - startS;
  const clipS = durationS / Math.ceil(durationS / MAX_CLIP_S);
  const offsetS = clampValue(
    timeS - startS + CLIP_BOUNDARY_TOLERANCE_S,
    0,
    durationS - CLIP_BOUNDARY_TOLERANCE_S,
  );
  const clipStartS = startS + Math.floor(offsetS / clipS) * clipS;
  const query = { video: reviewItem.video, start: clipStartS, end: clipStartS + clipS };
  if (showsSkeleton) query.skeleton = true;
  const key = JSON.stringify(query);
  if (!clipCache.has(key)) {
    const url = sendRequest("GET", "clip", query)
      .then((response) => response.blob())
      .then(URL.createObjectURL);
    clipCache.set(key, { ...query, url });
    url.catch(() => clipCache.delete(key));
    evictOldClips();
  }
  return clipCache.get(key);
}

function evictOldClips() {
  for (const key of [...clipCache.keys()].slice(0, -MAX_CACHED_CLIPS)) {
    clipCache.get(key).url.then(URL.revokeObjectURL, ignoreError);
    clipCache.delete(key);
  }
}

/** Returns the playhead's time in the recording, in seconds. */
const getPlayheadTime = () => (playback.isReady ? playback.start + video.currentTime : playback.seekTimeS);

function clearVideo() {
  video.removeAttribute("src");
  video.load();
}

async function loadAndPlay(timeS, isPaused) {
  const reviewItem = getCurrentItem();
  const request = { ...getClip(reviewItem, timeS), seekTimeS: clampValue(timeS, ...reviewItem.shown) };
  playback = request;
  const loadedUrl = await Promise.race([request.url, null]);
  if (video.src !== loadedUrl) clearVideo();
  const url = await request.url;
  if (playback !== request) return;
  if (video.src !== url) video.src = url;
  video.currentTime = request.seekTimeS - request.start;
  request.isReady = true;
  if (!isPaused) video.play().catch(ignoreError);

  // Clips are prefetched one at a time, so that the server renders the next one first.
  const upcoming = [[reviewItem, request.end], ...queue.slice(1).map((nextItem) => [nextItem, 0])];
  for (const [nextItem, nextTimeS] of upcoming) {
    if (playback !== request) return;
    await getClip(nextItem, nextTimeS).url.catch(ignoreError);
  }
}

/** Plays the current review item from `timeS`, without waiting for its clip. */
function startPlayback(timeS, isPaused = false) {
  loadAndPlay(timeS, isPaused).catch(showError);
}

function togglePause() {
  if (video.paused) video.play().catch(ignoreError);
  else video.pause();
}

function toggleSkeleton() {
  showsSkeleton = !showsSkeleton;
  startPlayback(getPlayheadTime());
}

video.onended = () => {
  if (!getCurrentItem()) return;
  const [, endS] = getCurrentItem().shown;
  startPlayback(playback.end < endS - END_TOLERANCE_S ? playback.end : 0);
};
