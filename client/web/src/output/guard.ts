import type { Terminal } from "@xterm/xterm";

// Titles, links, the clipboard and the palette.
const refusedCommands = [0, 1, 2, 4, 8, 10, 11, 12, 52, 104, 110, 111, 112];

// Origin, wrapping, the cursor and the alternate screen. Others would take over the mouse or stop drawing.
const screenModes = new Set<unknown>([6, 7, 25, 47, 1047, 1048, 1049]);

// xterm.js does these once for each count, so that a few bytes could freeze the page.
const repeated = ["b", "I", "L", "M", "S", "T", "Z"];
const maxRepeats = 1000;

/** Leaves a job its colours and cursor movement, and no way to reach the page or erase the scrollback. */
export function guard({ parser }: Terminal, interactive: boolean): void {
  for (const command of refusedCommands) parser.registerOscHandler(command, () => true);
  for (const final of repeated) parser.registerCsiHandler({ final }, ([count]) => Number(count) > maxRepeats);
  parser.registerCsiHandler(
    { prefix: "?", final: "h" },
    (modes) => !interactive || !modes.every((mode) => screenModes.has(mode)),
  );
  // Without a terminal, these would cut long lines short, or turn off the return that follows a line feed.
  parser.registerCsiHandler({ prefix: "?", final: "l" }, () => !interactive);
  parser.registerCsiHandler({ final: "l" }, () => !interactive);
  parser.registerCsiHandler({ final: "J" }, ([part]) => part === 3);
  parser.registerCsiHandler({ prefix: "?", final: "J" }, ([part]) => part === 3);
  parser.registerEscHandler({ final: "c" }, () => true);
}
