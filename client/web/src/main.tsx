import "./tokens.css";
import "./base.css";
import "./ui/ui.css";
import { render } from "preact";
import { App } from "./shell/app";
import { handleKey } from "./shell/keys";

addEventListener("keydown", handleKey);
render(<App />, document.body);
