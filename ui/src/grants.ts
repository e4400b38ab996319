// Reads the history, and joins its entries into one row for each grant.

import { ask, type Entry, type Fields, type HistoryPage, type Status } from "./api.js";

/** The API's pages may be short or empty, so one reading asks for several. */
const maxPagesAtOnce = 20;
const maxPageSize = 1000;

/** A grant, a waiter that gave up, or a gap. A grant has the fields of both its entries. */
export interface Row extends Entry {
  id: string;
  began: Date;
  /** It has no end because it still holds the key. */
  held?: boolean;
}

export interface Reading {
  rows: Row[];
  next?: string;
  cursor: string;
}

function add(rows: Map<string, Row>, entry: Entry): void {
  const id = entry.token ? `${entry.token} ${entry.key}` : `${entry.event} ${entry.time.getTime()} ${rows.size}`;
  const known = rows.get(id);
  const began = entry.grantedAt ?? new Date(entry.time.getTime() - (entry.event === "gave_up" ? (entry.queuedMs ?? 0) : 0));
  rows.set(id, known?.event === "ended" ? { ...entry, ...known } : { ...known, ...entry, id, began });
}

/** Returns an earlier reading, if any, with up to `wanted` more entries. */
export async function readRows(filter: Fields, wanted: number, earlier?: Reading, signal?: AbortSignal): Promise<Reading> {
  const rows = new Map(earlier?.rows.map((row) => [row.id, row]));
  let { next, cursor } = earlier ?? { cursor: "" };
  for (let pages = 0, left = wanted; pages < maxPagesAtOnce && left > 0 && (next || !cursor); pages++) {
    const page = await ask<HistoryPage>("history", { ...filter, after: next, limit: Math.min(left, maxPageSize) }, signal);
    for (const entry of page.entries) add(rows, entry);
    ({ next, cursor } = page);
    left -= page.entries.length;
  }
  await findEnds(rows, signal);
  return { rows: [...rows.values()].sort((a, b) => b.began.getTime() - a.began.getTime()), next, cursor };
}

/** A grant with no end may still be held, or its end may be outside the filter. Only otherwise is it unknown. */
async function findEnds(rows: Map<string, Row>, signal?: AbortSignal): Promise<void> {
  const statuses = new Map<string | undefined, Status>();
  for (const row of [...rows.values()].filter((row) => row.event === "granted" && row.held === undefined)) {
    const status = statuses.get(row.key) ?? (await ask<Status>("status", { key: row.key }, signal));
    statuses.set(row.key, status);
    row.held = status.holders.some((holder) => holder.token === row.token && !holder.ended);
    if (row.held) continue;
    const at = row.began.toISOString();
    const { entries } = await ask<HistoryPage>("history", { key: row.key, at, since: at, limit: maxPageSize }, signal);
    for (const entry of entries) if (entry.token === row.token) add(rows, entry);
  }
}

/** Reports whether more has been recorded since a reading. If not, it moves the reading's cursor on, so the next look is as cheap. */
export async function hasNewer(filter: Fields, reading: Reading, signal: AbortSignal): Promise<boolean> {
  const page = await ask<HistoryPage>("history", { ...filter, at: undefined, follow: reading.cursor, limit: 1 }, signal);
  if (page.entries.length === 0) reading.cursor = page.cursor;
  return page.entries.length > 0;
}

/** Returns one word for how a row ended. */
export function ending(row: Row): string {
  if (row.event === "granted") return row.held ? "held" : "unknown";
  if (row.event === "ended") return row.ended ?? "unknown";
  if (row.reason === "superseded" || row.reason === "unavailable") return row.reason;
  return row.state ?? row.event;
}
