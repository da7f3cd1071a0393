// The report's embedded data, class labels, tiles, and paginated and sortable tables.
const data = JSON.parse(getElement("data").textContent);
const classIndices = new Map(Object.keys(data.classes).map((id, index) => [Number(id), index]));
const MUTED_COLOUR = "#626c7a";
// Successive classes get hues that are the golden angle apart.
const HUE_STEP_DEG = 360 * 0.382;
const FIRST_HUE_DEG = 250;
const TABLE_PAGE_SIZE = 25;
// A print has no pagination, so it holds every row, up to this count.
const MAX_PRINTED_ROWS = 5000;
let isPrinting = false;

const compareText = new Intl.Collator(undefined, { numeric: true }).compare;
const sumBy = (values, getNumber) => values.reduce((total, value) => total + getNumber(value), 0);
const computeRatio = (numerator, denominator) => (denominator ? numerator / denominator : null);
const formatFixed = (value, digits) => value?.toFixed(digits) ?? "–";
const getClassName = (id) => data.classes[id] ?? (id === "background" ? "no action" : `class ${id}`);

function getClassColour(id) {
  const lightness = 0.5 + 0.06 * (id % 3);
  const hueDeg = ((classIndices.get(id) ?? id) * HUE_STEP_DEG + FIRST_HUE_DEG) % 360;
  return `oklch(${lightness} 0.14 ${hueDeg})`;
}

function createClassLabel(id) {
  const swatch = createElement("i", { class: "swatch", style: `background: ${getClassColour(id)}` });
  return createElement("span", {}, swatch, getClassName(id));
}

function createTile({ name, value, description }) {
  return createElement("div", { title: description ?? false }, createElement("b", {}, value), name);
}

const createLinkButton = (text, click, attributes = {}) =>
  createElement("button", { class: "link", click, ...attributes }, text);

/** Appends a view to `parent` that renders `pageSize` rows at a time. Returns the setter of its rows. */
function createPaginatedView(parent, pageSize, renderRows) {
  const container = parent.appendChild(createElement("div"));
  return function setRows(rows, startIndex = 0, focusedButtonText = null) {
    const printsAllRows = isPrinting && (filters.driver || rows.length <= MAX_PRINTED_ROWS);
    const rowLimit = printsAllRows ? Infinity : pageSize;
    const endIndex = Math.min(startIndex + rowLimit, rows.length);
    if (!rows.length) {
      container.replaceChildren(createElement("p", { class: "muted" }, "None."));
      return;
    }
    container.replaceChildren(
      createElement("div", { class: "scrolls" }, renderRows(rows.slice(startIndex, endIndex))),
    );
    if (rows.length <= rowLimit) return;

    const createPageButton = (text, index) =>
      createElement(
        "button",
        { click: () => setRows(rows, index, text), disabled: index < 0 || index >= rows.length },
        text,
      );
    const pager = createElement(
      "p",
      { class: "pager" },
      createPageButton("Previous", startIndex - rowLimit),
      `${startIndex + 1} to ${endIndex} of ${rows.length}`,
      createPageButton("Next", startIndex + rowLimit),
    );
    container.append(pager);
    if (focusedButtonText) {
      const buttons = [...pager.querySelectorAll("button:enabled")];
      (buttons.find((button) => button.textContent === focusedButtonText) ?? buttons[0])?.focus();
    }
  };
}

/**
 * Appends a sortable table to `parent`, and returns the setter of its rows. Each column has a `title`,
 * `getValue(row)` if it is sortable, and `renderCell(value, row)` unless the value is displayed as it is.
 */
function createSortableTable(parent, columns, sortIndex = 0, isAscending = true) {
  let currentRows = [];

  function createHeading({ title, getValue }, index) {
    function sortByColumn() {
      isAscending = index === sortIndex ? !isAscending : true;
      sortIndex = index;
      setRows(currentRows);
      parent.querySelectorAll("th")[index].firstChild.focus();
    }
    const order = isAscending ? "ascending" : "descending";
    const content = getValue ? createElement("button", { click: sortByColumn }, title) : title;
    return createElement("th", { "aria-sort": index === sortIndex ? order : false }, content);
  }

  function createRow(row) {
    const cells = columns.map(({ getValue, renderCell }) =>
      createElement("td", {}, renderCell ? renderCell(getValue?.(row), row) : getValue(row)),
    );
    return createElement("tr", {}, cells);
  }

  const setSortedRows = createPaginatedView(parent, TABLE_PAGE_SIZE, (rows) =>
    createElement(
      "table",
      {},
      createElement("thead", {}, createElement("tr", {}, columns.map(createHeading))),
      createElement("tbody", {}, rows.map(createRow)),
    ),
  );

  function setRows(rows) {
    currentRows = rows;
    const { getValue } = columns[sortIndex];
    const sign = isAscending ? 1 : -1;
    setSortedRows(rows.toSorted((a, b) => sign * compareCells(getValue(a), getValue(b))));
  }
  return setRows;
}

/** Compares texts, or numbers that are not negative. A missing number sorts first. */
const compareCells = (a, b) => (typeof a === "string" ? compareText(a, b) : (a ?? -1) - (b ?? -1));
