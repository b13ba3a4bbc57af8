// Formatting of numbers, times and ids, and text search. Timestamps are in seconds since the epoch.

export const formatNumber = (value) => value.toLocaleString("en");
export const formatCount = (count, noun) => `${formatNumber(count)} ${noun}${count === 1 ? "" : "s"}`;
export const capitalize = (text) => text[0].toUpperCase() + text.slice(1);

export function formatDuration(seconds) {
  if (seconds < 59.5) return `${seconds.toFixed(seconds < 1 ? 2 : seconds < 10 ? 1 : 0)} s`;
  const rounded = Math.round(seconds);
  if (rounded < 3600) return `${Math.floor(rounded / 60)} min ${rounded % 60} s`;
  return `${Math.floor(rounded / 3600)} h ${Math.floor((rounded % 3600) / 60)} min`;
}

const TIME_UNITS = [
  { name: "d", seconds: 86400 },
  { name: "h", seconds: 3600 },
  { name: "min", seconds: 60 },
];

export function formatRelativeTime(timestamp) {
  const offsetSeconds = timestamp - Date.now() / 1000;
  const unit = TIME_UNITS.find(({ seconds }) => Math.abs(offsetSeconds) >= seconds);
  if (!unit) return offsetSeconds > 5 ? "in a moment" : "just now";
  const amount = `${Math.floor(Math.abs(offsetSeconds) / unit.seconds)} ${unit.name}`;
  return offsetSeconds > 0 ? `in ${amount}` : `${amount} ago`;
}

const TIME_FORMAT = new Intl.DateTimeFormat(undefined, { dateStyle: "medium", timeStyle: "medium", hourCycle: "h23" });
export const formatTimestamp = (timestamp) => TIME_FORMAT.format(timestamp * 1000);

/** Splits "./a/b" into {directory: "a/", name: "b"}. */
export function splitPath(id) {
  const path = id.replace(/^\.\//, "");
  const nameIndex = path.lastIndexOf("/", path.length - 2) + 1;
  return { directory: path.slice(0, nameIndex), name: path.slice(nameIndex) };
}

/** Returns whether every word of `query` occurs in one of `texts`, ignoring case. */
export function matchesQuery(query, ...texts) {
  const searchedText = texts.join("\n").toLowerCase();
  return (query ?? "")
    .toLowerCase()
    .split(/\s+/)
    .every((word) => searchedText.includes(word));
}
