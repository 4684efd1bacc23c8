import type { Terminal } from "@xterm/xterm";

const scrolls: Record<string, (terminal: Terminal) => void> = {
  ArrowUp: (terminal) => terminal.scrollLines(-1),
  ArrowDown: (terminal) => terminal.scrollLines(1),
  PageUp: (terminal) => terminal.scrollPages(-1),
  PageDown: (terminal) => terminal.scrollPages(1),
  Home: (terminal) => terminal.scrollToTop(),
  End: (terminal) => terminal.scrollToBottom(),
};

/** Acts on a key that was pressed in the terminal. */
export function press(event: KeyboardEvent, terminal: Terminal, search: HTMLInputElement | null): void {
  const command = event.ctrlKey || event.metaKey;
  const scroll = scrolls[event.key];
  if (event.key === (command ? "f" : "/")) search?.select();
  else if (command && event.key === "a") terminal.selectAll();
  else if (scroll && !event.altKey) scroll(terminal);
  else return;
  event.preventDefault();
  event.stopPropagation();
}
