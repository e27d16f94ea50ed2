// Figures as text and as small drawings.

import { shape, span } from "./dom.js";

export const joined = (...parts) => parts.filter(Boolean).join(" · ");
export const whole = (count) => count.toLocaleString("en");
export const plural = (count, noun) => `${whole(count)} ${noun}${count === 1 ? "" : "s"}`;
export const percent = (fraction) => `${Math.round(100 * fraction)}%`;

export function amount(value) {
  if (value >= 1e6) return `${(value / 1e6).toFixed(2)}M`;
  if (value >= 1e4) return `${(value / 1e3).toFixed(1)}k`;
  if (value >= 10) return whole(Math.round(value));
  return value < 0.05 ? "0" : value.toFixed(1);
}

export function latency(ms) {
  if (ms === null) return "–";
  return ms >= 1000 ? `${(ms / 1000).toFixed(2)} s` : `${ms.toFixed(ms < 1 ? 2 : ms < 10 ? 1 : 0)} ms`;
}

export function bytes(count) {
  const power = Math.min(3, Math.floor(Math.log10(Math.max(count, 1)) / 3));
  return `${amount(count / 1000 ** power)} ${["B", "kB", "MB", "GB"][power]}`;
}

export function age(seconds) {
  const units = [[86400, "day"], [3600, "hour"], [60, "minute"]];
  const [length, unit] = units.find(([length]) => seconds >= length) ?? [1, "second"];
  return plural(Math.floor(seconds / length), unit);
}

export const clock = (date) => date.toLocaleTimeString("en-GB");

const drawing = (...shapes) =>
  shape("svg", { viewBox: "0 0 100 100", preserveAspectRatio: "none", "aria-hidden": true }, ...shapes);

// All charts share one time axis, which ends now.
export function chart(points, status) {
  const steps = Math.max(status.totals.history.requests_per_second.length - 1, 1);
  const top = Math.max(...points) || 1;
  const x = (index) => 100 - (100 * (points.length - 1 - index)) / steps;
  const line = points.map((point, index) => `${x(index)},${97 - (92 * point) / top}`).join(" ");
  return drawing(shape("polygon", { points: `${x(0)},100 ${line} 100,100` }), shape("polyline", { points: line }));
}

export function share(fraction, standsOut = false) {
  const bar = drawing(shape("rect", { width: 100 * fraction, height: 100 }));
  return span(standsOut ? "share warn" : "share", percent(fraction), bar);
}
