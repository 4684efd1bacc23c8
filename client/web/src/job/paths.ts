// A path is a list of steps. A name that is not UTF-8 is a NUL, which no name has, and then its percent-encoded bytes.

import type { JobFile } from "../gen/job/v1/job_pb";

const raw = /^\0((?:%[\da-f]{2})+)$/;

export function stepOf(file: JobFile): string {
  if (file.rawName.length === 0) return file.name;
  return `\0${Array.from(file.rawName, (byte) => `%${byte.toString(16).padStart(2, "0")}`).join("")}`;
}

function bytesOf(step: string): number[] {
  const encoded = raw.exec(step)?.[1];
  if (encoded === undefined) return [...new TextEncoder().encode(step)];
  return encoded
    .split("%")
    .slice(1)
    .map((digits) => Number.parseInt(digits, 16));
}

/** A step as people read it. */
export function nameOf(step: string): string {
  return new TextDecoder().decode(Uint8Array.from(bytesOf(step)));
}

/** The steps of a path. A browser would resolve "..", and so fetch some other route. */
export function splitPath(path: string): string[] {
  return path.split("/").filter((step) => !["", ".", ".."].includes(nameOf(step)));
}

export function pathBytes(steps: string[]): Uint8Array {
  return Uint8Array.from(steps.flatMap((step, i) => (i ? [...bytesOf("/"), ...bytesOf(step)] : bytesOf(step))));
}

export function pathInUrl(steps: string[]): string {
  return steps.map((step) => raw.exec(step)?.[1] ?? encodeURIComponent(step)).join("/");
}
