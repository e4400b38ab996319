// Requests over NATS, through the optional peer @nats-io/transport-node.

import { readFileSync } from "node:fs";
import type { NatsConnection } from "@nats-io/transport-node";
import { decode } from "./answers.js";
import { DeniedError, InvalidRequestError, type NatslockError, UnavailableError } from "./errors.js";
import { type Deliver, encode, type Request, type Transport, UnsentError } from "./wire.js";

/** A connection keeps the program alive, so one that the client opened is closed when it has been idle for this long. */
const lingerMs = 250;
const connectTimeoutMs = 2000;
const noResponders = 503;

type Peer = typeof import("@nats-io/transport-node");

async function loadPeer(): Promise<Peer> {
  try {
    return await import("@nats-io/transport-node");
  } catch {
    throw new InvalidRequestError("going through NATS needs another package: npm install @nats-io/transport-node");
  }
}

/** Logs in with the same variables as the command line. */
function dial(peer: Peer, servers: string): Promise<NatsConnection> {
  const setting = (name: string): string | undefined => process.env[`NATSLOCK_NATS_${name}`]?.trim() || process.env[`NATS_${name}`]?.trim() || undefined;
  const urls = servers.split(",").filter((url) => url.trim()).map((url) => new URL(url.includes("://") ? url.trim() : `nats://${url.trim()}`));
  const [creds, nkey, caFile, certFile, keyFile] = ["CREDS", "NKEY", "CA", "CERT", "KEY"].map(setting);
  const user = decodeURIComponent(urls[0]?.username ?? "") || setting("USER");
  const pass = decodeURIComponent(urls[0]?.password ?? "") || setting("PASSWORD");
  const handshakeFirst = /^(true|1|yes|on)$/i.test(setting("TLS_FIRST") ?? "");
  return peer.connect({
    servers: urls.map((url) => url.host),
    ...(pass ? { user, pass } : { token: setting("TOKEN") ?? user }),
    ...(creds && { authenticator: peer.credsAuthenticator(readFileSync(creds)) }),
    ...(nkey && { authenticator: peer.nkeyAuthenticator(Buffer.from(readFileSync(nkey, "utf8").trim())) }),
    ...((caFile || certFile || handshakeFirst || urls[0]?.protocol === "tls:") && { tls: { caFile, certFile, keyFile, handshakeFirst } }),
    inboxPrefix: setting("INBOX_PREFIX"),
    timeout: connectTimeoutMs,
    reconnect: false, // the next request connects anew, and the open ones learn at once that they may be lost
  });
}

export class NatsTransport implements Transport {
  readonly kind = "nats";
  readonly #prefix: string;
  readonly #open = new Set<{ subject: string; deliver: Deliver }>();
  #connection?: Promise<NatsConnection>;
  #linger?: NodeJS.Timeout;

  private constructor(
    private readonly peer: Peer,
    private readonly server: NatsConnection | string,
    bucket: string,
    domain?: string,
  ) {
    if (![bucket, domain ?? bucket].every((name) => /^[\w-]{1,128}$/.test(name))) {
      throw new InvalidRequestError("a bucket's or a domain's name has 1 to 128 letters, digits, - or _");
    }
    this.#prefix = `natslock.v1.${domain ? `${domain}.` : ""}${bucket}.`;
  }

  static async create(server: NatsConnection | string, bucket: string, domain?: string): Promise<NatsTransport> {
    return new NatsTransport(await loadPeer(), server, bucket, domain);
  }

  #connect(): Promise<NatsConnection> {
    const connection = (this.#connection ??= (async () => {
      const nc = typeof this.server === "string" ? await dial(this.peer, this.server) : this.server;
      void this.#reportDenials(nc);
      void nc.closed().then(() => {
        if (this.#connection !== connection) return;
        this.#connection = undefined;
        for (const { deliver } of [...this.#open]) deliver(new UnavailableError("the connection to NATS ended"));
      });
      return nc;
    })());
    return connection;
  }

  /** NATS reports a refused subject to the connection, not to the request. */
  async #reportDenials(nc: NatsConnection): Promise<void> {
    for await (const status of nc.status()) {
      if (status.type !== "error" || !(status.error instanceof this.peer.PermissionViolationError)) continue;
      for (const { subject, deliver } of [...this.#open]) if (subject === status.error.subject) deliver(new DeniedError(status.error.message));
    }
  }

  send(request: Request, deliver: Deliver): () => void {
    const body = encode(request);
    const open = { subject: this.#prefix + request.op, deliver };
    let unsubscribe: (() => void) | undefined;
    const publish = (nc: NatsConnection): void => {
      if (!this.#open.has(open)) return;
      const inbox = this.peer.createInbox((nc as { options?: { inboxPrefix?: string } }).options?.inboxPrefix);
      const replies = nc.subscribe(inbox, {
        callback: (error, message) => {
          if (error) deliver(new DeniedError(error.message));
          else if (message.headers?.code === noResponders) deliver(new UnsentError(`no sidecar serves ${open.subject}; start one with \`natslock serve\``));
          else deliver(decode(message.string()) ?? new UnavailableError(`the answer on ${open.subject} is not a natslock reply`));
        },
      });
      unsubscribe = () => replies.unsubscribe();
      nc.publish(open.subject, body, { reply: inbox });
    };
    this.#open.add(open);
    clearTimeout(this.#linger);
    const connection = this.#connect();
    connection.then(publish).catch((error: unknown) => {
      if (this.#connection === connection && typeof this.server === "string") this.#connection = undefined;
      deliver(this.#explain(error));
    });
    return () => {
      unsubscribe?.();
      if (this.#open.delete(open) && this.#open.size === 0 && typeof this.server === "string") this.#linger = setTimeout(() => this.close(), lingerMs);
    };
  }

  #explain(error: unknown): NatslockError {
    const why = error instanceof Error ? error.message : String(error);
    return error instanceof this.peer.AuthorizationError ? new DeniedError(`NATS refused the login: ${why}`) : new UnsentError(`cannot reach NATS: ${why}`);
  }

  /** It leaves a connection of the caller's open. */
  close(): void {
    clearTimeout(this.#linger);
    if (typeof this.server !== "string") return;
    this.#connection?.then((nc) => nc.close()).catch(() => {});
    this.#connection = undefined;
  }
}
