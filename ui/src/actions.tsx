// The confirmation of an operator's action. It keeps what the operator saw, however the key changes meanwhile.

import type { JSX } from "preact";
import { useContext, useLayoutEffect, useRef, useState } from "preact/hooks";
import { asApiError, ask, type Holder } from "./api.js";
import { count, ownerName, sentence, visible } from "./format.js";
import { Text } from "./parts.js";
import { Session } from "./poll.js";

export type Action = { kind: "force"; holder: Holder } | { kind: "cancel"; owner: string } | { kind: "cancelAll"; waiterCount: number };

function wording(action: Action): { title: string; warning: string; button: string } {
  switch (action.kind) {
    case "force":
      return {
        title: `Force out ${ownerName(action.holder.owner)}?`,
        warning: `This ends only the grant with token ${action.holder.token}. Its holder may still be working, and the next one starts at once.`,
        button: "Force out",
      };
    case "cancel":
      return {
        title: `Cancel the wait of ${ownerName(action.owner)}?`,
        warning: "This ends that owner’s waits and ticket on this key. It never ends a grant.",
        button: "Cancel wait",
      };
    case "cancelAll":
      return {
        title: `Cancel ${count(action.waiterCount, "wait")}?`,
        warning: "This ends every wait and ticket on this key, also any that have just come. It never ends a grant.",
        button: "Cancel all waits",
      };
  }
}

/** Returns what came of an action, in a sentence. */
async function carryOut(key: string, action: Action, note: string): Promise<string> {
  if (action.kind === "force") {
    const { result } = await ask("force_unlock", { key, token: action.holder.token, note });
    const who = ownerName(action.holder.owner);
    return result === "success" ? `The grant of ${who} was forced out.` : `The key has moved on: the grant of ${who} is over already. Nothing was ended.`;
  }
  if (action.kind === "cancelAll") {
    await ask("cancel", { key, all: true });
    return "Every wait was cancelled.";
  }
  const { holders, cancelled } = await ask("cancel", { key, owner: action.owner });
  const who = ownerName(action.owner);
  return holders?.length && !cancelled ? `The key has moved on: ${who} holds it now, and keeps it.` : `${who} no longer waits.`;
}

export function ActionDialog({ name, action, onClose }: { name: string; action: Action; onClose: () => void }): JSX.Element {
  const { refresh } = useContext(Session);
  const dialog = useRef<HTMLDialogElement>(null);
  const back = useRef<HTMLButtonElement>(null);
  const [note, setNote] = useState("");
  const [state, setState] = useState<{ busy?: boolean; outcome?: string; fault?: string }>({});
  useLayoutEffect(() => dialog.current?.showModal(), []);
  async function submit(event: Event): Promise<void> {
    event.preventDefault();
    if (state.busy || state.outcome) return;
    setState({ busy: true });
    try {
      setState({ outcome: await carryOut(name, action, note.trim()) });
      back.current?.focus();
    } catch (thrown) {
      const { code, message } = asApiError(thrown);
      setState({ fault: sentence(message) + (code === "away" || code === "unavailable" ? " It is not known whether this took effect." : "") });
    }
    refresh();
  }
  const { title, warning, button } = wording(action);
  return (
    <dialog ref={dialog} aria-labelledby="action-title" onClose={onClose}>
      <form onSubmit={(event) => void submit(event)}>
        <h2 id="action-title">{title}</h2>
        <p><span class="muted">Key</span> <span class="key"><Text of={name} /></span></p>
        {!state.outcome && <p>{warning}</p>}
        {action.kind === "force" && !state.outcome && (
          <label>
            Why? This goes in the history.
            <input required value={note} maxLength={256} onInput={(e) => setNote(e.currentTarget.value)} />
          </label>
        )}
        <div role="status">
          {state.outcome && <p class="notice">{state.outcome}</p>}
          {state.fault && <p class="notice bad">{visible(state.fault)}</p>}
        </div>
        <div class="buttons">
          <button ref={back} type="button" onClick={() => dialog.current?.close()}>{state.outcome ? "Close" : "Go back"}</button>
          {!state.outcome && <button class="primary danger" aria-busy={state.busy}>{button}</button>}
        </div>
      </form>
    </dialog>
  );
}
