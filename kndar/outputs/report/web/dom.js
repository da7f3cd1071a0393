// DOM and formatting helpers, shared by the report and the review page.
// Names come from users' files, so they enter a page only as text nodes.
const SVG_TAGS = new Set(["svg", "line", "circle", "polyline", "text"]);
const SVG_NAMESPACE = "http://www.w3.org/2000/svg";
const SECONDS_PER_HOUR = 3600;

const getElement = (id) => document.getElementById(id);
const clampValue = (value, min, max) => Math.min(Math.max(value, min), max);
const compareNumbers = (a, b) => a - b;

/** Returns a new element. An attribute that is a function becomes a listener, and `false` is omitted. */
function createElement(tag, attributes = {}, ...children) {
  const element = SVG_TAGS.has(tag)
    ? document.createElementNS(SVG_NAMESPACE, tag)
    : document.createElement(tag);
  for (const [name, value] of Object.entries(attributes)) {
    if (typeof value === "function") element.addEventListener(name, value);
    else if (value !== false) element.setAttribute(name, value);
  }
  element.append(...children.flat().filter((child) => child != null));
  return element;
}

const formatPercent = (fraction) => (fraction == null ? "–" : `${Math.round(100 * fraction)}%`);

/** Returns an offset into a recording, as 1:17.5 or 2:01:17.5. */
function formatTime(timeS, digits = 1) {
  const roundedS = Number(timeS.toFixed(digits));
  const hours = Math.floor(roundedS / SECONDS_PER_HOUR);
  const minutes = Math.floor(roundedS / 60) % 60;
  const secondsWidth = digits ? "00.".length + digits : "00".length;
  const seconds = (roundedS % 60).toFixed(digits).padStart(secondsWidth, "0");
  return hours ? `${hours}:${String(minutes).padStart(2, "0")}:${seconds}` : `${minutes}:${seconds}`;
}
