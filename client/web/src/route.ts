import { signal } from "@preact/signals";

/** A place in the dashboard. It is all in the URL's fragment, so the page works under any path. */
export interface Route {
  path: string[];
  query: URLSearchParams;
}

type Query = Record<string, string | number | undefined>;

function parse(): Route {
  const [, path = "", query] = location.hash.match(/^#?([^?]*)\??(.*)$/) ?? [];
  const steps = path.split("/").filter(Boolean);
  return { path: steps.length ? steps : ["jobs"], query: new URLSearchParams(query) };
}

export const route = signal(parse());

addEventListener("hashchange", () => {
  route.value = parse();
});

/** A link within the dashboard. Parameters that are empty or 0 are left out. */
export function href(path: string[], query: Query = {}): string {
  const set = Object.entries(query).flatMap(([name, value]) => (value ? [[name, String(value)]] : []));
  return `#/${path.join("/")}${set.length ? `?${new URLSearchParams(set)}` : ""}`;
}

export function navigate(link: string): void {
  location.hash = link;
}

/** Changes parameters of this place, with no new entry in the history. */
export function setQuery(changes: Query): void {
  const { path, query } = route.peek();
  history.replaceState(null, "", href(path, { ...Object.fromEntries(query), ...changes }));
  route.value = parse();
}
