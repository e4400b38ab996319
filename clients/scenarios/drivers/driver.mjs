// Plays the scenarios with the TypeScript client. It gives up by aborting the call's signal.

import { EventEmitter, on } from "node:events";
import { readFileSync, writeFileSync } from "node:fs";
import { createInterface } from "node:readline";
import { connect } from "natslock";

const outcomes = {
  LockTimeoutError: "timeout",
  SupersededError: "superseded",
  CancelledError: "cancelled",
  PendingError: "pending",
  NotHeldError: "not_held",
  InvalidRequestError: "invalid",
  UnavailableError: "unavailable",
  LockLostError: "lost",
  AbortError: "gave_up",
  RangeError: "failed",
};

const say = (outcome, fields) => console.log(JSON.stringify({ outcome, ...fields }));
const inBlock = new EventEmitter();
const locks = await connect();

async function work({ grants, signal, check }) {
  signal.addEventListener("abort", () => say("stopping"));
  say("granted", { repeated: grants[0].repeated ?? false });
  for await (const [command] of on(inBlock, "command", { signal })) {
    if (command === "leave") break;
    if (command === "fail") throw new RangeError("half-done");
    check();
    say("held");
  }
  return "released";
}

async function run({ do: command, key, keys = key, file, times, ...options }) {
  if (command === "count") {
    for (let n = 0; n < times; n++) await locks.withLock(key, () => file && writeFileSync(file, String(Number(readFileSync(file, "utf8")) + 1)));
    return "counted";
  }
  if (command === "ticket") return (await locks.takeTicket(key, options)) && "granted";
  if (command === "lock") return locks.withLock(keys, options, work);
  const lock = await locks.hold(await locks.awaitTicket(key, options));
  return work(lock).finally(lock.unlock);
}

await locks.status("k");
say("ready");
let job;
for await (const line of createInterface(process.stdin)) {
  const command = JSON.parse(line.replace(/_(\w)(?=\w*":)/g, (_, letter) => letter.toUpperCase()));
  if (command.do === "give_up") {
    job.abort();
  } else if (["check", "leave", "fail"].includes(command.do)) {
    inBlock.emit("command", command.do);
  } else {
    job = new AbortController();
    run({ ...command, signal: job.signal }).then(say, (error) => say(outcomes[error.name] ?? error.stack, { reason: error.reason }));
  }
}
