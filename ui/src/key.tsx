// One key: its holders, why the first waiter waits, its queue, and its recent grants.

import type { JSX } from "preact";
import { useContext, useState } from "preact/hooks";
import { type Action, ActionDialog } from "./actions.js";
import { ask, type Holder, type Status, type Waiter } from "./api.js";
import { count, ownerName, span } from "./format.js";
import { Badge, type Column, heldFor, Live, Owner, Table, Terms, Text, Time, useTitle } from "./parts.js";
import { Session, useElapsed, usePoll } from "./poll.js";
import { Link } from "./route.js";
import { RecentGrants } from "./timeline.js";
import { Why } from "./why.js";

const pageSize = 50;
const maxWaiters = 1000;

export function KeyView({ name }: { name: string }): JSX.Element {
  useTitle(name);
  const { mayAct } = useContext(Session);
  const [limit, setLimit] = useState(pageSize);
  const [action, setAction] = useState<Action>();
  const polled = usePoll(String(limit), (signal) => ask<Status>("status", { key: name, limit }, signal), true);
  const elapsed = useElapsed(polled);
  const act = mayAct ? setAction : undefined;
  return (
    <>
      <p class="back"><Link to={{}}>← All locks</Link></p>
      <div class="heading">
        <h1 class="key"><Text of={name} /> {polled.data && <State of={polled.data} />}</h1>
        <Link to={{ view: "history", key: name }} class="button">Full history</Link>
      </div>
      <Live of={polled}>
        {({ holders, waiters, waiterCount, ticketCount, incomplete }) => (
          <>
            <section class="card">
              <h2>Holders</h2>
              {holders.length === 0 && <p class="empty">Nobody holds this key.</p>}
              {holders.length > 0 && <Table name="Holders" columns={holderColumns(elapsed, act)} rows={holders} id={(holder) => String(holder.token)} />}
            </section>
            {waiterCount > 0 && <Why name={name} />}
            <section class="card">
              <div class="heading">
                <h2>Queue {waiterCount > 0 && <span class="muted">{count(waiterCount, "waiter")}{ticketCount ? `, ${count(ticketCount, "with a ticket", "with tickets")}` : ""}</span>}</h2>
                {act && waiterCount > 0 && <button class="danger" onClick={() => act({ kind: "cancelAll", waiterCount })}>Cancel all waits</button>}
              </div>
              {waiterCount === 0 && <p class="empty">Nobody waits.</p>}
              {waiters.length > 0 && <Table name="Queue" columns={waiterColumns(elapsed, act)} rows={waiters} id={waiterId(waiters)} />}
              {(incomplete || waiterCount > waiters.length) && (
                <p class="more">
                  {incomplete ? "Some waiters are not listed, as their sidecar did not answer or they did not fit." : `Showing the first ${waiters.length}.`}
                  {waiterCount > limit && limit < maxWaiters && <button onClick={() => setLimit(Math.min(4 * limit, maxWaiters))}>Show more</button>}
                </p>
              )}
            </section>
          </>
        )}
      </Live>
      <RecentGrants name={name} />
      {/* The browser reports a close late, maybe after the next action is chosen. So each action has a dialog of its own. */}
      {action && <ActionDialog key={action} name={name} action={action} onClose={() => setAction((now) => (now === action ? undefined : now))} />}
    </>
  );
}

function State({ of: { holders, waiterCount } }: { of: Status }): JSX.Element {
  if (holders.some((holder) => !holder.ended)) return <Badge tone="info">Held</Badge>;
  return holders.length + waiterCount > 0 ? <Badge tone="warn">Kept</Badge> : <Badge tone="good">Free</Badge>;
}

/** A waiter has no id. One that follows it as the queue moves keeps the focus on its own button, and not on the next one's. */
function waiterId(waiters: Waiter[]): (waiter: Waiter, index: number) => string {
  const seen = new Map<string | undefined, number>();
  const ids = waiters.map(({ owner }) => `${seen.set(owner, (seen.get(owner) ?? 0) + 1).get(owner)} ${owner}`);
  return (_, index) => ids[index] ?? "";
}

function who({ owner, sidecar, pid, ...terms }: Holder | Waiter): JSX.Element {
  return (
    <>
      <Owner of={owner} /> <Terms of={terms} />
      <small>on <Text of={sidecar} />{pid ? `, pid ${pid}` : ""}</small>
    </>
  );
}

type Act = ((action: Action) => void) | undefined;

function holderColumns(elapsed: number, act: Act): Column<Holder>[] {
  const columns: Column<Holder>[] = [
    { name: "Owner", class: "title", cell: who },
    { name: "Note", class: "muted", cell: ({ note }) => note && <Text of={note} /> },
    { name: "Token", class: "token", cell: ({ token }) => String(token) },
    { name: "Held", class: "number", cell: (holder) => <>{heldFor(holder, elapsed)}<small>since <Time of={holder.grantedAt} /></small></> },
    {
      name: "Left",
      class: "number",
      cell: ({ remainingMs, renewedAt, hardEnd }) => (
        <>
          {span(remainingMs - elapsed)}
          {renewedAt && <small>renewed <Time of={renewedAt} /></small>}
          {hardEnd && <small>ends by <Time of={hardEnd} /></small>}
        </>
      ),
    },
  ];
  const force = (holder: Holder): JSX.Element => (
    <button class="danger" aria-label={`Force out ${ownerName(holder.owner)}`} onClick={() => act?.({ kind: "force", holder })}>Force out</button>
  );
  return act ? [...columns, { name: "Action", class: "action", cell: force }] : columns;
}

function waiterColumns(elapsed: number, act: Act): Column<Waiter>[] {
  const columns: Column<Waiter>[] = [
    { name: "Place", class: "place", cell: (_, index) => String(index + 1) },
    { name: "Owner", class: "title", cell: who },
    { name: "Note", class: "muted", cell: ({ note }) => note && <Text of={note} /> },
    { name: "Waited", class: "number", cell: ({ waitedMs }) => span(waitedMs + elapsed) },
  ];
  const cancel = ({ owner }: Waiter): JSX.Element | undefined =>
    owner ? <button aria-label={`Cancel wait of ${ownerName(owner)}`} onClick={() => act?.({ kind: "cancel", owner })}>Cancel wait</button> : undefined;
  return act ? [...columns, { name: "Action", class: "action", cell: cancel }] : columns;
}
