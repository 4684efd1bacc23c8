import { useEffect, useRef, useState } from "preact/hooks";
import { setQuery } from "../route";
import { type Filter, views } from "./filter";

export function ViewChooser({ filter }: { filter: Filter }) {
  return (
    <fieldset class="segments" aria-label="State">
      {Object.entries(views).map(([show, { label }]) => (
        <button key={show} type="button" aria-pressed={show === filter.show} onClick={() => setQuery({ show })}>
          {label}
        </button>
      ))}
    </fieldset>
  );
}

interface QueryFieldProps {
  name: string;
  value: string;
  label: string;
  shortcut?: string;
  /** Another parameter, which a change to this one drops. */
  resets?: string;
}

/** A field for one parameter of the URL, which it sets once typing pauses. */
export function QueryField({ name, value, label, shortcut, resets }: QueryFieldProps) {
  const [text, setText] = useState(value);
  const timer = useRef<ReturnType<typeof setTimeout>>();
  useEffect(() => setText((typed) => (typed.trim() === value ? typed : value)), [value]);
  useEffect(() => () => clearTimeout(timer.current), []);
  const type = (typed: string) => {
    setText(typed);
    clearTimeout(timer.current);
    const dropped = resets ? { [resets]: "" } : {};
    timer.current = setTimeout(() => setQuery({ ...dropped, [name]: typed.trim() }), 150);
  };
  return (
    <input
      type="search"
      class={`query-${name}`}
      placeholder={label}
      aria-label={label}
      aria-keyshortcuts={shortcut}
      spellcheck={false}
      value={text}
      onInput={(event) => type(event.currentTarget.value)}
    />
  );
}
