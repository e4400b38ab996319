// Measures the page on a bucket of 20,000 locks: npm --prefix ui run bench

import { once } from "node:events";
import { connect } from "node:net";
import { createInterface } from "node:readline";
import { test } from "node:test";
import { awaitRows, Rig, rowsOf } from "./rig.js";

const locks = 20_000;
const clients = 64;
const rounds = 6;
const turnMs = 12_000;

async function connection(t, path) {
  const socket = connect(path);
  await once(socket, "connect");
  t.after(() => socket.destroy());
  const lines = createInterface(socket)[Symbol.asyncIterator]();
  return async (request) => {
    socket.write(`${JSON.stringify(request)}\n`);
    const { value } = await lines.next();
    if (!value.includes('"success"')) throw new Error(value);
  };
}

async function timed(work) {
  const start = performance.now();
  await work();
  return Math.round(performance.now() - start);
}

test("the page with many locks", async (t) => {
  const rig = await Rig.start(t);
  const askers = await Promise.all(Array.from({ length: clients }, () => connection(t, rig.env.NATSLOCK_SOCKET)));
  let next = 0;
  await Promise.all(askers.map(async (ask) => {
    while (next < locks) await ask({ op: "lock", key: `orders/${next}`, owner: `wf-${next++}`, note: "import", ttl_ms: 3_600_000 });
  }));

  const page = await rig.open("?view=history&key=none");
  const firstScreen = () => page.goto(rig.url).then(() => rowsOf(page, "Locks").nth(99).waitFor());
  t.diagnostic(`the first screen, with no index yet: ${await timed(firstScreen)} ms`);
  t.diagnostic(`the first screen again: ${await timed(firstScreen)} ms`);
  const search = () => page.getByLabel("Search").fill(`wf-${locks - 1}`).then(() => awaitRows(page, "Locks", /wf-19999/));
  t.diagnostic(`a search for the last owner: ${await timed(search)} ms`);

  async function cycles() {
    const [first, end] = [next, performance.now() + turnMs];
    await Promise.all(askers.map(async (ask) => {
      while (performance.now() < end) {
        const grant = { key: `new/${next++}`, lease: "l" };
        await ask({ op: "lock", ...grant });
        await ask({ op: "unlock", ...grant });
      }
    }));
    return next - first;
  }
  const open = () => firstScreen().then(cycles);
  const closed = () => page.goto("about:blank").then(cycles);
  await closed();
  const logRatios = [];
  for (let round = 0; round < rounds; round++) {
    const [a, b] = round % 2 ? [await open(), await closed()] : [await closed(), await open()].reverse();
    logRatios.push(Math.log(a / b));
  }
  const mean = logRatios.reduce((sum, r) => sum + r) / rounds;
  const error = Math.sqrt(logRatios.reduce((sum, r) => sum + (r - mean) ** 2, 0) / (rounds - 1) / rounds);
  t.diagnostic(`cycles on new keys, page open ÷ closed: ${Math.exp(mean).toFixed(2)} ± ${error.toFixed(2)}`);
});
