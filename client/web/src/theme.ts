import { effect, signal } from "@preact/signals";

export type Theme = "light" | "dark";

const system = matchMedia("(prefers-color-scheme: dark)");
const systemTheme = (): Theme => (system.matches ? "dark" : "light");

// Storage throws where the user has blocked it. Their choice then lasts as long as the page.
function stored(): Theme | undefined {
  try {
    const value = localStorage.getItem("theme");
    return value === "light" || value === "dark" ? value : undefined;
  } catch {
    return undefined;
  }
}

/** The theme in force. By the time a component or effect sees it change, `token` gives the new colours. */
export const theme = signal<Theme>(stored() ?? systemTheme());

effect(() => {
  document.documentElement.dataset.theme = theme.value;
});
system.addEventListener("change", () => {
  theme.value = stored() ?? systemTheme();
});

/** Switches to the other theme. Back at the system's, the page follows the system again. */
export function toggleTheme(): void {
  theme.value = theme.value === "dark" ? "light" : "dark";
  try {
    if (theme.value === systemTheme()) localStorage.removeItem("theme");
    else localStorage.setItem("theme", theme.value);
  } catch {}
}

/** Reads a variable of tokens.css, such as "--accent", for code that draws without CSS. */
export function token(name: `--${string}`): string {
  document.documentElement.dataset.theme = theme.peek();
  return getComputedStyle(document.documentElement).getPropertyValue(name).trim();
}
