import type { ComponentChildren } from "preact";
import { useState } from "preact/hooks";
import { Dialog } from "./dialog";

interface Props {
  /** The text of the button, and of the one that confirms. */
  verb: string;
  /** What it acts on, such as "schedule backup". */
  subject: string;
  shortcut?: string;
  onConfirm: () => void;
  /** What will come of it. */
  children: ComponentChildren;
}

/** A button for what cannot be undone, which asks first. */
export function ConfirmButton({ verb, subject, shortcut, onConfirm, children }: Props) {
  const [asking, setAsking] = useState(false);
  const confirm = () => {
    setAsking(false);
    onConfirm();
  };
  return (
    <>
      <button
        type="button"
        class="danger"
        aria-label={`${verb} ${subject}`}
        aria-keyshortcuts={shortcut}
        onClick={() => setAsking(true)}
      >
        {verb}
      </button>
      {asking && (
        <Dialog title={`${verb} ${subject}?`} onClose={() => setAsking(false)}>
          <p>{children}</p>
          <footer>
            <button type="button" onClick={() => setAsking(false)}>
              Cancel
            </button>
            <button type="button" class="primary danger" onClick={confirm}>
              {verb}
            </button>
          </footer>
        </Dialog>
      )}
    </>
  );
}
