import type { ISearchOptions } from "@xterm/addon-search";
import type { ITheme } from "@xterm/xterm";
import { capitalize } from "../format";

interface Palette {
  theme: ITheme;
  matches: NonNullable<ISearchOptions["decorations"]>;
}

const names = ["black", "red", "green", "yellow", "blue", "magenta", "cyan", "white"];

function ansi(normal: string, bright: string): ITheme {
  const brightName = (name: string) => `bright${capitalize(name)}`;
  return Object.fromEntries(
    names.flatMap((name, i) => [
      [name, normal.split(" ")[i]],
      [brightName(name), bright.split(" ")[i]],
    ]),
  );
}

function matches(match: string, active: string, border: string): Palette["matches"] {
  return {
    matchBackground: match,
    matchOverviewRuler: border,
    activeMatchBackground: active,
    activeMatchBorder: border,
    activeMatchColorOverviewRuler: border,
  };
}

const light: Palette = {
  theme: {
    ...ansi(
      "#24292f #c4202c #16722f #855c00 #0b5fce #7d3fd0 #13717a #66707b",
      "#57606a #a40e26 #1a7f37 #744d00 #0a58b8 #8a3ddb #1b7c83 #6a737d",
    ),
    selectionBackground: "#b9d7ff",
  },
  matches: matches("#fff1b0", "#ffc95c", "#9a6700"),
};

const dark: Palette = {
  theme: {
    ...ansi(
      "#484f58 #ff7b72 #56d364 #e3b341 #6cb0ff #cf9fff #4fd1db #c3cbd4",
      "#8f99a5 #ffa198 #7ee787 #f2cc60 #9ccbff #e2c5ff #86e5ee #ffffff",
    ),
    selectionBackground: "#28497a",
  },
  matches: matches("#4d3f10", "#85600a", "#f2cc60"),
};

export const palettes = { light, dark };
