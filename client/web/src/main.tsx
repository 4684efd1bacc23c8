import "./tokens.css";
import "./base.css";
import "./theme";
import { render } from "preact";
import { JobPage } from "./job/page";
import { route } from "./route";

function App() {
  const [, id, tab] = route.value.path;
  return <main>{id && <JobPage key={id} id={id} tab={tab} />}</main>;
}

render(<App />, document.body);
