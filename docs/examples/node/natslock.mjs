// natslock over NATS. Copy this file.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const SUBJECT = "natslock.v1.locks"; // natslock.v1.<domain>.<bucket> in a JetStream domain
const ANSWER_WITHIN_MS = 6000; // beyond a request's own waiting time; the sidecar promises 5000
const RETRY_MS = 100;

/** A reply other than success: a definite no, or an error. */
export class Refused extends Error {
  constructor(reply) {
    super(reply.error?.message ?? reply.ended ?? reply.reason ?? reply.state);
    this.reply = reply;
  }
}

/** Returns a success, with the end of its lease on the clock of performance.now(), or throws. */
async function call(nc, op, fields) {
  const sentAt = performance.now();
  const timeout = (fields.wait_ms ?? 0) + ANSWER_WITHIN_MS;
  const reply = (await nc.request(`${SUBJECT}.${op}`, JSON.stringify(fields), { timeout })).json();
  if (reply.result !== "success") throw new Refused(reply);
  return { ...reply, validUntil: sentAt + reply.waited_ms + reply.remaining_ms };
}

/** Renews until `held` is aborted, and aborts it a tenth of the lease before the lease ends. */
function keep(nc, name, ttl, grant, held) {
  let alarm;
  const setAlarm = ({ validUntil }) => {
    const left = validUntil - ttl / 10 - performance.now();
    const expire = () => held.abort(new Error(`lost the lock on ${name.key}: its lease ran out`));
    clearTimeout(alarm);
    if (left > 0) alarm = setTimeout(expire, left).unref();
    else expire();
  };
  const renew = async (pause) => {
    while (await sleep(pause, true, { signal: held.signal }).catch(() => false)) {
      try {
        setAlarm(await call(nc, "renew", name));
        pause = ttl / 3;
      } catch (error) {
        if (error.reply?.result === "failure") held.abort(new Error(`lost the lock on ${name.key}: ${error.message}`));
        pause = RETRY_MS;
      }
    }
  };
  setAlarm(grant);
  renew(ttl / 3);
}

/** Runs work({ token, signal }) under the lock. The work must stop when the signal is aborted. */
export async function withLock(nc, key, { owner, wait_ms = 0, ttl_ms = 30_000 }, work) {
  const name = { key, lease: randomUUID() };
  const held = new AbortController();
  try {
    const grant = await call(nc, "lock", { ...name, owner, wait_ms, ttl_ms });
    keep(nc, name, ttl_ms, grant, held);
    held.signal.throwIfAborted();
    const result = await work({ token: grant.token, signal: held.signal });
    held.signal.throwIfAborted();
    return result;
  } finally {
    held.abort();
    // Also after a lock request that got no answer: this cancels it. If this fails too, the lease runs out.
    await call(nc, "unlock", name).catch(() => {});
  }
}
