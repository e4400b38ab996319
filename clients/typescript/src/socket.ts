// The Unix socket: one connection, on which replies are matched to requests by their ids.

import { connect, type Socket } from "node:net";
import { decode } from "./answers.js";
import { type NatslockError, UnavailableError } from "./errors.js";
import { type Deliver, encode, type Request, type Transport, UnsentError } from "./wire.js";

const maxUnwrittenBytes = 16 << 20;
const maxReplyLength = 256 << 20; // far above a full page of list

/** The client never closes it for being slow, because that would unlock its bound locks. */
class Connection {
  readonly socket: Socket;
  readonly open = new Map<number, Deliver>();
  /** Gives undefined once it is connected, or why it is not. */
  readonly connected: Promise<NatslockError | undefined>;
  #why: NatslockError = new UnavailableError("the connection to the sidecar ended");
  #rest = "";

  constructor(path: string) {
    const socket = (this.socket = connect(path).unref().setEncoding("utf8"));
    this.connected = new Promise((resolve) => {
      let up = false;
      socket.on("connect", () => resolve(void (up = true)));
      socket.on("error", (error: NodeJS.ErrnoException) => {
        if (!up) resolve((this.#why = explain(path, error)));
      });
    });
    socket.on("data", (text: string) => this.#read(text));
    socket.on("close", () => {
      for (const deliver of this.open.values()) deliver(this.#why);
    });
  }

  #read(text: string): void {
    const lines = (this.#rest + text).split("\n");
    this.#rest = lines.pop() ?? "";
    if (this.#rest.length > maxReplyLength) this.socket.destroy();
    for (const reply of lines.map(decode)) {
      if (reply?.id !== undefined) this.open.get(reply.id)?.(reply);
      else if (reply?.error) this.#why = new UnavailableError(reply.error.message); // the sidecar says why it is about to hang up
    }
  }
}

function explain(path: string, { code }: NodeJS.ErrnoException): NatslockError {
  if (code === "EACCES") return new UnsentError(`you may not connect to the sidecar's socket ${path}; join the group that owns it`);
  return new UnsentError(`no sidecar answers on ${path} (${code}); start one with \`natslock serve\`, or point to one with NATSLOCK_SOCKET or NATSLOCK_URL`);
}

export class SocketTransport implements Transport {
  readonly kind = "socket";
  #connection?: Connection;
  #lastId = 0;

  constructor(private readonly path: string) {}

  connection(): Connection {
    if (!this.#connection?.socket.writable) this.#connection = new Connection(this.path);
    return this.#connection;
  }

  send(request: Request, deliver: Deliver): () => void {
    const id = ++this.#lastId;
    const line = `${encode({ ...request, id })}\n`;
    const { socket, open } = this.connection();
    if (socket.writableLength > maxUnwrittenBytes) {
      queueMicrotask(() => deliver(new UnsentError("the sidecar does not read from its socket")));
    } else {
      open.set(id, deliver);
      socket.write(line);
    }
    return () => open.delete(id);
  }

  close(): void {
    this.#connection?.socket.destroy();
  }
}
