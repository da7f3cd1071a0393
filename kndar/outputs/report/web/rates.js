// Each driver's events per observed hour, in all and by week and class.
const Z_95_PERCENT = 1.96;

/** Returns the duration of the union of `events`, in seconds. */
function computeUnionDuration(events) {
  let totalS = 0;
  let latestEndS = 0;
  for (const { start, end } of events.toSorted((a, b) => a.start - b.start)) {
    totalS += Math.max(end - Math.max(start, latestEndS), 0);
    latestEndS = Math.max(latestEndS, end);
  }
  return totalS;
}

/** Returns a Poisson confidence limit for `count` by Byar's approximation, `z` deviations from the mean. */
function computePoissonLimit(count, z) {
  return count ? count * (1 - 1 / (9 * count) + z / (3 * Math.sqrt(count))) ** 3 : 0;
}

function formatRateWithInterval(rate, { eventCount, observedS }) {
  if (rate == null) return "not observed";
  const formatHourlyRate = (count) => ((count * SECONDS_PER_HOUR) / observedS).toFixed(1);
  const lower = formatHourlyRate(computePoissonLimit(eventCount, -Z_95_PERCENT));
  const upper = formatHourlyRate(computePoissonLimit(eventCount + 1, Z_95_PERCENT));
  return `${rate.toFixed(1)} (${lower} to ${upper})`;
}

/** Adds one recording's `events` and `observedS` to the row of `group` in the map `rows`. */
function accumulateRow(rows, group, events, observedS) {
  const key = JSON.stringify(group);
  if (!rows.has(key))
    rows.set(key, { ...group, recordingCount: 0, eventCount: 0, durationS: 0, observedS: 0 });
  const row = rows.get(key);
  row.recordingCount += 1;
  row.eventCount += events.length;
  row.durationS += computeUnionDuration(events);
  row.observedS += observedS;
}

/** Returns the longest observed time of any of `classIds`, or null if the recording has none of them. */
function getObservedSeconds(recording, classIds) {
  const durationsS = classIds.map((id) => recording.observedByClass[id]).filter((seconds) => seconds != null);
  return durationsS.length ? Math.max(...durationsS) : null;
}

/** Creates the tables of drivers and of rates, and returns a function that fills them from selections. */
function createRateTables() {
  const rateColumn = {
    title: "Events an hour (95% interval)",
    getValue: (row) => computeRatio(SECONDS_PER_HOUR * row.eventCount, row.observedS),
    renderCell: formatRateWithInterval,
  };
  const timeFractionColumn = {
    title: "Share of time",
    getValue: (row) => computeRatio(row.durationS, row.observedS),
    renderCell: (fraction) => (fraction == null ? "–" : `${(100 * fraction).toFixed(1)}%`),
  };
  const eventCountColumn = { title: "Events", getValue: (row) => row.eventCount };
  const statisticColumns = [
    {
      title: "Observed hours",
      getValue: (row) => row.observedS / SECONDS_PER_HOUR,
      renderCell: (hours) => formatFixed(hours, 2),
    },
    eventCountColumn,
    rateColumn,
    timeFractionColumn,
    {
      title: "Mean length, s",
      getValue: (row) => computeRatio(row.durationS, row.eventCount),
      renderCell: (seconds) => formatFixed(seconds, 1),
    },
  ];
  const driverColumn = {
    title: "Driver",
    getValue: (row) => row.driver,
    renderCell: (name) => createLinkButton(name, () => setFilters({ driver: name })),
  };
  const driverColumns = [
    driverColumn,
    { title: "Recordings", getValue: (row) => row.recordingCount },
    ...statisticColumns,
  ];
  const weeklyColumns = [
    driverColumn,
    { title: "Week", getValue: (row) => row.week ?? "" },
    { title: "Action", getValue: (row) => row.action },
    ...statisticColumns,
  ];
  const createDescendingTable = (id, columns, sortColumn) =>
    createSortableTable(getElement(id), columns, columns.indexOf(sortColumn), false);
  const setDriverRows = createDescendingTable("drivers", driverColumns, timeFractionColumn);
  const setWeeklyRows = createDescendingTable("rates", weeklyColumns, eventCountColumn);

  return function renderRates(selections) {
    const driverRows = new Map();
    const weeklyRows = new Map();
    const classIds = [...getSelectedClassIds()];
    const classGroups = filters.together ? [classIds] : classIds.map((id) => [id]);
    for (const { recording, events } of selections) {
      const { driver, week } = recording;
      const acceptedEvents = events.filter((event) => event.review !== "rejected");
      const actionEvents = acceptedEvents.filter((event) => !data.normal.includes(event.id));
      const observedS = filters.actions
        ? (getObservedSeconds(recording, classIds) ?? 0)
        : recording.observedS;
      accumulateRow(driverRows, { driver }, actionEvents, observedS);
      for (const groupIds of classGroups) {
        const groupObservedS = getObservedSeconds(recording, groupIds);
        if (groupObservedS == null) continue;
        const groupEvents = acceptedEvents.filter((event) => groupIds.includes(event.id));
        accumulateRow(
          weeklyRows,
          { driver, week, action: groupIds.map(getClassName).join(" + ") },
          groupEvents,
          groupObservedS,
        );
      }
    }
    setDriverRows([...driverRows.values()]);
    setWeeklyRows([...weeklyRows.values()]);
  };
}
