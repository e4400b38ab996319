import { uptime } from "node:os";

/** Timers stand still during a suspend, so none that waits for a reading of the clock is set for longer than this. */
export const maxSleepMs = 500;

/** The uptime is coarse, so a smaller difference is noise. */
const leastSuspendMs = 1500;

const bootOffset = uptime() * 1000 - performance.now();
let suspendedMs = 0;
let lookedAt = Date.now();

/** Returns milliseconds on a monotonic clock. Unlike performance.now(), it counts through a suspend of the machine. */
export function now(): number {
  if (Math.abs(Date.now() - lookedAt) > maxSleepMs) {
    lookedAt = Date.now(); // the wall clock only says when to look, as reading the uptime is slow
    const missed = uptime() * 1000 - performance.now() - bootOffset;
    if (missed - suspendedMs > leastSuspendMs) suspendedMs = missed;
  }
  return performance.now() + suspendedMs;
}
