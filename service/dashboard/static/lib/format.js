// Figures as people read them.

const threeDigits = new Intl.NumberFormat("en", { maximumSignificantDigits: 3 });

export const count = (number) => number.toLocaleString("en");

export const plural = (number, noun) => `${count(number)} ${noun}${number === 1 ? "" : "s"}`;

export function percent(part, whole) {
  const share = whole ? (100 * part) / whole : 0;
  return `${share.toFixed(share > 0 && share < 10 ? 1 : 0)}%`;
}

function scaled(value, step, units, digits) {
  let unit = 0;
  for (; Math.abs(value) >= step && unit < units.length - 1; unit++) value /= step;
  return `${digits.format(value)} ${units[unit]}`;
}

export const bytes = (size, digits = threeDigits) =>
  scaled(size, 1024, ["B", "KiB", "MiB", "GiB", "TiB"], digits);

export const micros = (us, digits = threeDigits) => scaled(us, 1000, ["µs", "ms", "s"], digits);

export const seconds = (time) => micros(time * 1e6);

export function moment(timestamp) {
  const date = new Date(timestamp);
  const isToday = date.toDateString() === new Date().toDateString();
  return date.toLocaleString(
    [],
    isToday ? { timeStyle: "medium" } : { dateStyle: "medium", timeStyle: "short" },
  );
}

export function tensorType({ dtype, shape }) {
  return `${dtype ?? "?"}[${shape ? shape.map((size) => size ?? "?").join(", ") : "…"}]`;
}

export const shortId = (id) => id.slice(0, 12);

export const sum = (items, valueOf) => items.reduce((total, item) => total + valueOf(item), 0);
