import { signal } from "@preact/signals";
import { errorText } from "../api";

const shown = signal<{ text: string; failed: boolean }>();
let timer: ReturnType<typeof setTimeout> | undefined;

/** Says something for a while. A failure stays longer. */
export function toast(text: string, failed = false): void {
  shown.value = { text, failed };
  clearTimeout(timer);
  timer = setTimeout(() => (shown.value = undefined), (failed ? 8000 : 2000) + 50 * text.length);
}

/** Does what the user asked for, and tells them if it fails. */
export async function perform(verb: string, action: () => Promise<unknown>): Promise<void> {
  try {
    await action();
  } catch (error) {
    toast(`Could not ${verb}. ${errorText(error)}`, true);
  }
}

export function copy(text: string, what: string): Promise<void> {
  return navigator.clipboard.writeText(text).then(
    () => toast(`Copied ${what}.`),
    () => toast(`The browser would not copy ${what}: ${text}`, true),
  );
}

export function Toast() {
  return (
    <div class="toasts" role="status">
      {shown.value && <p class={shown.value.failed ? "card tone-bad" : "card"}>{shown.value.text}</p>}
    </div>
  );
}
