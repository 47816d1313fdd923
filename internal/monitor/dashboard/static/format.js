import { now } from "./api.js";
import { h } from "./dom.js";

export const count = (n) => Math.round(n).toLocaleString("en-US");

export const plural = (n, word) => `${count(n)} ${word}${n === 1 ? "" : "s"}`;

export const percent = (share) => (share > 0 && share < 0.005 ? "<1%" : `${Math.round(share * 100)}%`);

// number also takes text, which is how values that are not finite arrive.
export function number(value, digits = 4) {
  const n = Number(value), size = Math.abs(n);
  if (!Number.isFinite(n)) return String(value);
  if (size !== 0 && (size < 1e-4 || size >= 1e9)) return n.toExponential(digits - 2).replace(/\.?0*e/, "e");
  return size >= 10 ** (digits - 1) ? count(n) : String(Number(n.toPrecision(digits)));
}

export const compact = (n) => n.toLocaleString("en-US", { notation: "compact", maximumSignificantDigits: 4 });

export function bytes(n) {
  const unit = Math.max(Math.min(Math.floor(Math.log2(n || 1) / 10), 4), 0);
  return `${number(n / 1024 ** unit, 3)} ${["B", "KiB", "MiB", "GiB", "TiB"][unit]}`;
}

export function duration(seconds) {
  if (seconds < 1) return `${number(seconds * 1000, seconds < 0.01 ? 2 : 3)} ms`;
  if (seconds < 100) return `${number(seconds, 3)} s`;
  const minutes = Math.round(seconds / 60), hours = Math.floor(minutes / 60);
  if (seconds < 600) return `${Math.floor(seconds / 60)} min ${Math.floor(seconds % 60)} s`;
  if (hours === 0) return `${minutes} min`;
  return hours < 24 ? `${hours} h ${minutes % 60} min` : `${Math.floor(hours / 24)} d ${hours % 24} h`;
}

function age(time) {
  const seconds = (now() - new Date(time)) / 1000;
  if (seconds < 5) return "just now";
  if (seconds < 60) return `${Math.floor(seconds)} s ago`;
  return `${seconds < 3600 ? `${Math.floor(seconds / 60)} min` : duration(seconds)} ago`;
}

export const ago = (time) => h("time", { datetime: time, title: new Date(time).toLocaleString() }, age(time));

export function updateAges() {
  for (const element of document.querySelectorAll("time")) {
    const text = age(element.dateTime);
    if (element.textContent !== text) element.textContent = text;
  }
}

export const naturally = new Intl.Collator("en", { numeric: true }).compare;
