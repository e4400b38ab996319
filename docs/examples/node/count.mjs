// Adds one to the number in a file, under a lock: node count.mjs FILE [WORK_MS]
import { readFile, writeFile } from "node:fs/promises";
import { setTimeout as sleep } from "node:timers/promises";
import { connect } from "@nats-io/transport-node";
import { withLock } from "./natslock.mjs";

const [file, workMs = 0] = process.argv.slice(2);
const nc = await connect({ servers: process.env.NATS_URL });
try {
  await withLock(nc, "counter", { owner: "count.mjs", wait_ms: 60_000, ttl_ms: 3000 }, async ({ token, signal }) => {
    const count = Number(await readFile(file, "utf8")) + 1;
    await sleep(Number(workMs), null, { signal }); // stands for work, which may outlast the lease
    await writeFile(file, `${count}\n`);
    console.log(`counted to ${count} with token ${token}`);
  });
} finally {
  await nc.close();
}
