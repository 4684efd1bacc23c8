// xterm.js styles itself with <style> elements and style attributes, which the page's content
// security policy refuses. This sends the same rules through the CSSOM, which the policy allows.

import type { Terminal } from "@xterm/xterm";

interface RowFactory {
  _addStyle(element: HTMLElement, style: string): void;
}

interface Internals {
  _core: { _renderService: { _renderer: { value: { _rowFactory: RowFactory } } } };
}

/** Opens the terminal in parent, and returns a function that removes its style sheets. */
export function openUnderPolicy(terminal: Terminal, parent: HTMLElement): () => void {
  const sheets: CSSStyleSheet[] = [];
  const create = document.createElement.bind(document);
  const standIn = () => {
    const sheet = new CSSStyleSheet();
    sheets.push(sheet);
    return Object.defineProperty(create("template"), "textContent", { set: (css: string) => sheet.replaceSync(css) });
  };

  // All of its <style> elements are made during open, which does not yield.
  Object.assign(document, { createElement: (tag: string) => (tag === "style" ? standIn() : create(tag)) });
  try {
    terminal.open(parent);
  } finally {
    Reflect.deleteProperty(document, "createElement");
  }
  document.adoptedStyleSheets = [...document.adoptedStyleSheets, ...sheets];

  (terminal as unknown as Internals)._core._renderService._renderer.value._rowFactory._addStyle = (element, style) => {
    const [property = "", value = ""] = style.split(":");
    element.style.setProperty(property, value);
  };
  return () => {
    document.adoptedStyleSheets = document.adoptedStyleSheets.filter((sheet) => !sheets.includes(sheet));
  };
}
