// Why a key's first waiter waits, with a deadlock drawn as a cycle.

import type { JSX } from "preact";
import { ask, type Explanation, type Link } from "./api.js";
import { ownerName, visible } from "./format.js";
import { Badge, KeyLink, Live, Owner } from "./parts.js";
import { usePoll } from "./poll.js";

export function Why({ name }: { name: string }): JSX.Element {
  const polled = usePoll(name, (signal) => ask<Explanation>("explain", { key: name }, signal));
  return (
    <section class="card">
      <h2>Why the first one waits {polled.data?.deadlock && <Badge tone="bad">Deadlock</Badge>}</h2>
      <Live of={polled}>
        {(why) => (
          <div class="why">
            <div>
              {why.chain?.length ? <ol>{why.chain.map((link) => <Step link={link} />)}</ol> : <p>{withoutChain(why)}</p>}
              {why.deadlock && (
                <p>These owners wait for each other, unless one of them is several threads. To break the cycle, cancel one wait or force out one holder.</p>
              )}
              {why.incomplete && <p class="muted">The search was cut short, so it may have missed a deadlock.</p>}
            </div>
            {why.deadlock && why.chain && <Cycle chain={why.chain} />}
          </div>
        )}
      </Live>
    </section>
  );
}

function Step({ link }: { link: Link }): JSX.Element {
  return <li><b><Owner of={link.owner} /></b> waits for <KeyLink name={link.key} />, which <b><Owner of={link.heldBy} /></b> holds.</li>;
}

function withoutChain({ position, reason }: Explanation): string {
  if (!position) return "Nobody is next. Any tickets that are left have missed their turns, and are passed over until they ask again.";
  if (reason === "min_hold") return "The last grant has ended, but its minimum hold has not.";
  if (reason === "grace") return "The last grant has ended, but its grace has not.";
  return "No holder is in the way. The key is kept for the first in line, who has yet to collect it.";
}

const box = { width: 132, height: 32 };
const maxLabel = 15;

function shorten(label: string): string {
  const characters = [...label];
  return characters.length > maxLabel ? `${characters.slice(0, 5).join("")}…${characters.slice(6 - maxLabel).join("")}` : label;
}

function Cycle({ chain }: { chain: Link[] }): JSX.Element {
  const links = chain.slice(Math.max(chain.findIndex((link) => link.owner === chain.at(-1)?.heldBy), 0));
  const labels = links.flatMap((link) => [ownerName(link.owner), visible(link.key)]);
  const radius = { x: Math.max(130, 32 * labels.length), y: Math.max(75, 20 * labels.length) };
  const pointAt = (place: number): { x: number; y: number } => {
    const angle = (2 * Math.PI * place) / labels.length;
    return { x: radius.x * Math.sin(angle), y: -radius.y * Math.cos(angle) };
  };
  /** The part of the ellipse from one box to the next that no box covers. */
  const arcFrom = (place: number): string => {
    const clearOf = (centre: { x: number; y: number }, { x, y }: { x: number; y: number }): boolean =>
      Math.abs(x - centre.x) > box.width / 2 + 4 || Math.abs(y - centre.y) > box.height / 2 + 4;
    const points = Array.from({ length: 80 }, (_, step) => pointAt(place + step / 80));
    return points.filter((p) => clearOf(pointAt(place), p) && clearOf(pointAt(place + 1), p)).map(({ x, y }) => `${x},${y}`).join(" ");
  };
  const half = { x: radius.x + box.width / 2 + 2, y: radius.y + box.height / 2 + 2 };
  return (
    <svg class="cycle" role="img" aria-label={`A cycle: ${[...labels, labels[0]].join(" → ")}`} width={2 * half.x} viewBox={`${-half.x} ${-half.y} ${2 * half.x} ${2 * half.y}`}>
      <marker id="arrow" viewBox="0 0 10 10" refX="9" refY="5" markerWidth="6" markerHeight="6" orient="auto">
        <path d="M0 0 10 5 0 10z" />
      </marker>
      {labels.map((label, place) => {
        const { x, y } = pointAt(place);
        const isKey = place % 2 === 1;
        return (
          <g class={isKey ? "key" : "owner"}>
            <title>{label}</title>
            <polyline points={arcFrom(place)} marker-end="url(#arrow)" />
            <rect x={x - box.width / 2} y={y - box.height / 2} width={box.width} height={box.height} rx={isKey ? 5 : box.height / 2} />
            <text x={x} y={y}>{shorten(label)}</text>
          </g>
        );
      })}
    </svg>
  );
}
