// A view's whole state is in the address's query. A path would not do: browsers rewrite keys such as "..".

import type { ComponentChildren, JSX } from "preact";
import { useEffect, useState } from "preact/hooks";

export type Route = Partial<Record<"view" | "key" | "search" | "sort" | "prefix" | "owner" | "since" | "until" | "at", string>>;

function current(): Route {
  return Object.fromEntries(new URLSearchParams(location.search));
}

function addressOf(route: Route): string {
  const query = new URLSearchParams(Object.entries(route).filter(([, value]) => value)).toString();
  return location.pathname + (query && `?${query}`);
}

export function go(route: Route, how: "push" | "replace" = "push"): void {
  history[how === "push" ? "pushState" : "replaceState"](null, "", addressOf(route));
  dispatchEvent(new PopStateEvent("popstate"));
}

export function useRoute(): Route {
  const [route, setRoute] = useState(current);
  useEffect(() => {
    const changed = (): void => setRoute(current());
    addEventListener("popstate", changed);
    return () => removeEventListener("popstate", changed);
  }, []);
  return route;
}

export function Link(props: { to: Route; class?: string; current?: boolean; children: ComponentChildren }): JSX.Element {
  function follow(event: MouseEvent): void {
    if (event.button !== 0 || event.metaKey || event.ctrlKey || event.shiftKey || event.altKey) return;
    event.preventDefault();
    go(props.to);
    scrollTo(0, 0);
    document.querySelector("main")?.focus({ preventScroll: true }); // the link is about to go, and the keyboard's place with it
  }
  return (
    <a href={addressOf(props.to)} class={props.class} aria-current={props.current ? "page" : undefined} onClick={follow}>
      {props.children}
    </a>
  );
}
