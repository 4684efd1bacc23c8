import type { ComponentChildren } from "preact";
import { printable } from "../format";

export type Facts = Record<string, ComponentChildren>;

/** The terms and values within a `<dl class="facts">`. It leaves out the facts that have no value. */
export function FactRows({ facts }: { facts: Facts }) {
  const known = Object.entries(facts).filter(([, value]) => value);
  return (
    <>
      {known.map(([name, value]) => (
        <div key={name}>
          <dt>{name}</dt>
          <dd>{typeof value === "string" ? printable(value) : value}</dd>
        </div>
      ))}
    </>
  );
}
