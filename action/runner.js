// What both steps need of GitHub's runner. The action has no dependencies, because the runner installs none.
import { spawn } from "node:child_process";
import { once } from "node:events";
import { appendFileSync } from "node:fs";

/**
 * @param {string} name as action.yml has it
 * @returns {string}
 */
export function input(name) {
  return (process.env[`INPUT_${name.toUpperCase()}`] ?? "").trim();
}

/**
 * @param {"GITHUB_ENV" | "GITHUB_OUTPUT" | "GITHUB_PATH" | "GITHUB_STATE"} variable names one of the runner's files
 * @param {string} lines
 * @returns {void}
 */
export function append(variable, lines) {
  appendFileSync(process.env[variable] ?? "", lines);
}

/**
 * Runs a program, and returns its standard output. If it fails, the step ends with its exit code.
 * @param {string} program
 * @param {string[]} args
 * @returns {Promise<string>}
 */
export async function run(program, args) {
  const child = spawn(program, args, { stdio: ["ignore", "pipe", "inherit"] });
  for (const signal of /** @type {const} */ (["SIGINT", "SIGTERM"])) {
    process.on(signal, () => child.kill(signal)); // a cancelled job must leave the queue
  }
  let output = "";
  child.stdout.setEncoding("utf8").on("data", (text) => (output += text));
  await once(child, "close");
  if (child.exitCode !== 0) process.exit(child.exitCode ?? 1);
  return output;
}
