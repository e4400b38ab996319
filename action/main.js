// Takes the lock.
import { spawnSync } from "node:child_process";
import { randomUUID } from "node:crypto";
import { join } from "node:path";
import { fileURLToPath } from "node:url";
import { append, input, run } from "./runner.js";

/**
 * Returns the command, and builds it from the action's own checkout if the runner has none.
 * @returns {Promise<string>}
 */
async function command() {
  if (!spawnSync("natslock", ["--version"]).error) return "natslock";
  const dir = join(process.env.RUNNER_TEMP ?? "", "natslock-bin");
  const checkout = fileURLToPath(new URL("..", import.meta.url));
  console.log("natslock is not on PATH, so Go builds it");
  await run("go", ["build", "-C", checkout, "-buildvcs=false", "-o", join(dir, "natslock"), "./cmd/natslock"]);
  append("GITHUB_PATH", `${dir}\n`);
  return join(dir, "natslock");
}

const natslock = await command();

// The lease is saved before the request, so that the post step can clean up after a wait that was cut short.
const lease = randomUUID();
console.log(`::add-mask::${lease}`);
append("GITHUB_STATE", `lease=${lease}\nnatslock=${natslock}\n`);

const flags = ["wait", "max-duration", "owner", "note", "mode", "slots", "pool", "priority", "supersede"]
  .filter((name) => input(name) !== "")
  .map((name) => `--${name}=${input(name)}`);
const variables = await run(natslock, ["lock", `--lease=${lease}`, "--env", "--progress", ...flags, "--", input("key")]);
append("GITHUB_ENV", variables);
for (const [, name, value] of variables.matchAll(/^NATSLOCK_(TOKEN|MEMBER|PREVIOUS)=(.*)$/gm)) {
  append("GITHUB_OUTPUT", `${name.toLowerCase()}=${value}\n`);
}
append("GITHUB_STATE", "locked=true\n");
