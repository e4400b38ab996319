// The history as a file, with the columns of `natslock history --csv`.

import { localInput, visible } from "./format.js";
import { ending, type Row } from "./grants.js";

/** Returns RFC 3339, in the local zone. */
function timestamp(time: Date): string {
  const minutes = Math.abs(time.getTimezoneOffset());
  const zone = new Date(minutes * 60_000).toISOString().slice(11, 16);
  return `${localInput(time)}${time.toISOString().slice(19, 23)}${time.getTimezoneOffset() > 0 ? "-" : "+"}${zone}`;
}

const columns: Record<string, (row: Row) => string | number | undefined> = {
  key: (row) => row.key,
  owner: (row) => row.owner,
  note: (row) => row.note,
  token: (row) => row.token,
  mode: (row) => row.mode,
  member: (row) => row.member,
  from: (row) => timestamp(row.began),
  to: (row) => (row.event === "ended" || row.event === "gave_up" ? timestamp(row.time) : undefined),
  held_ms: (row) => (row.event === "ended" ? row.time.getTime() - row.began.getTime() : undefined),
  queued_ms: (row) => row.queuedMs,
  ended: ending,
  failed: (row) => row.failed,
  by: (row) => row.by,
  force_note: (row) => row.forceNote,
  sidecar: (row) => row.sidecar,
  dropped: (row) => row.dropped,
};

/** Keeps a text from starting a formula. Some spreadsheets skip spaces first, take the wide forms of the signs too, or split a line at semicolons. */
function cell(value: string | number | undefined): string {
  const parts = visible(String(value ?? "")).split(";");
  const text = parts.map((part) => (/^[\s"]*[=+\-@]/.test(part.normalize("NFKC")) ? `'${part}` : part)).join(";");
  return /[",]/.test(text) ? `"${text.replaceAll('"', '""')}"` : text;
}

export function download(rows: Row[]): void {
  const lines = [Object.keys(columns), ...rows.map((row) => Object.values(columns).map((column) => cell(column(row))))];
  // Without the byte order mark, Excel does not read the file as UTF-8.
  const file = new Blob(["\ufeff", ...lines.map((line) => `${line.join(",")}\r\n`)], { type: "text/csv" });
  const link = Object.assign(document.createElement("a"), { href: URL.createObjectURL(file), download: "natslock-history.csv" });
  link.click();
  URL.revokeObjectURL(link.href);
}
