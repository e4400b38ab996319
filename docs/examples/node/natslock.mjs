// natslock over NATS. Copy this file.
import { randomUUID } from "node:crypto";
import { setTimeout as sleep } from "node:timers/promises";

const SUBJECT = "natslock.v1.locks"; // natslock.v1.<domain>.<bucket> in a JetStream domain
const ANSWER_WITHIN_MS = 6000; // beyond a request's own waiting time; the sidecar promises 5000
const RETRY_MS = 100;

/**
 * @import { NatsConnection } from "@nats-io/transport-node"
 * @typedef {{ key: string, lease: string }} Name
 * @typedef {Name & { owner?: string, wait_ms?: number, ttl_ms?: number, unused?: boolean }} Fields
 * @typedef {{ result: "success", token: number, waited_ms: number, remaining_ms: number }} Success
 * @typedef {{ code: string, field?: string, message: string }} ReplyError
 * @typedef {{ result: "failure" | "error", state?: string, reason?: string, ended?: string, error?: ReplyError }} Refusal
 * @typedef {Success & { validUntil: number }} Grant
 */

/** A reply other than success: a definite no, or an error. */
export class Refused extends Error {
  /** @param {Refusal} reply */
  constructor(reply) {
    super(reply.error?.message ?? reply.ended ?? reply.reason ?? reply.state);
    this.reply = reply;
  }
}

/**
 * Returns a success, with the end of its lease on the clock of performance.now(), or throws.
 * @param {NatsConnection} nc
 * @param {string} op
 * @param {Fields} fields
 * @returns {Promise<Grant>}
 */
async function call(nc, op, fields) {
  const sentAt = performance.now();
  const timeout = (fields.wait_ms ?? 0) + ANSWER_WITHIN_MS;
  /** @type {Success | Refusal} */
  const reply = (await nc.request(`${SUBJECT}.${op}`, JSON.stringify(fields), { timeout })).json();
  if (reply.result !== "success") throw new Refused(reply);
  return { ...reply, validUntil: sentAt + reply.waited_ms + reply.remaining_ms };
}

/**
 * Renews until `held` is aborted, and aborts it a tenth of the lease before the lease ends.
 * @param {NatsConnection} nc
 * @param {Name} name
 * @param {number} ttl
 * @param {Grant} grant
 * @param {AbortController} held
 */
function keep(nc, name, ttl, grant, held) {
  /** @type {NodeJS.Timeout | undefined} */
  let alarm;
  /** @param {Grant} latest */
  const setAlarm = ({ validUntil }) => {
    const left = validUntil - ttl / 10 - performance.now();
    const expire = () => held.abort(new Error(`lost the lock on ${name.key}: its lease ran out`));
    clearTimeout(alarm);
    if (left > 0) alarm = setTimeout(expire, left).unref();
    else expire();
  };
  /** @param {number} pause */
  const renew = async (pause) => {
    while (await sleep(pause, true, { signal: held.signal }).catch(() => false)) {
      try {
        setAlarm(await call(nc, "renew", name));
        pause = ttl / 3;
      } catch (error) {
        if (error instanceof Refused && error.reply.result === "failure") {
          held.abort(new Error(`lost the lock on ${name.key}: ${error.message}`));
        }
        pause = RETRY_MS;
      }
    }
  };
  setAlarm(grant);
  renew(ttl / 3);
}

/**
 * Cancels a lock request, and ends its grant if it has one. That is safe because only one call knows the lease.
 * For a lease that a retry may share, send `cancel` instead.
 * @param {NatsConnection} nc
 * @param {Name} name
 */
async function giveUp(nc, name) {
  try {
    await call(nc, "unlock", { ...name, unused: true });
  } catch (error) {
    const olderSidecar = error instanceof Refused && error.reply.error?.field === "unused";
    if (olderSidecar) await call(nc, "unlock", name);
  }
}

/**
 * Runs work({ token, signal }) under the lock. The work must stop when the signal is aborted.
 * @template T
 * @param {NatsConnection} nc
 * @param {string} key
 * @param {{ owner?: string, wait_ms?: number, ttl_ms?: number }} options
 * @param {(held: { token: number, signal: AbortSignal }) => Promise<T>} work
 * @returns {Promise<T>}
 */
export async function withLock(nc, key, { owner, wait_ms = 0, ttl_ms = 30_000 }, work) {
  const name = { key, lease: randomUUID() };
  const held = new AbortController();
  let started = false;
  try {
    const grant = await call(nc, "lock", { ...name, owner, wait_ms, ttl_ms });
    keep(nc, name, ttl_ms, grant, held);
    held.signal.throwIfAborted();
    started = true;
    const result = await work({ token: grant.token, signal: held.signal });
    held.signal.throwIfAborted();
    return result;
  } finally {
    held.abort();
    // If this fails, the lease runs out.
    await (started ? call(nc, "unlock", name) : giveUp(nc, name)).catch(() => {});
  }
}
