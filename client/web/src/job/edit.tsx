import { useMemo, useState } from "preact/hooks";
import type { RunJobRequest } from "../gen/job/v1/job_pb";
import { type Draft, type Problems, placeRefusal } from "../submit/draft";
import { Command, Form, Text } from "../submit/fields";
import { NotifyFields, SecretFields } from "../submit/unattended";
import { Dialog } from "../ui/dialog";
import { type Changes, draftOf, readChanges } from "./changes";

interface Props {
  title: string;
  verb: string;
  request: RunJobRequest;
  /** Whether the user may change which secrets the job gets. */
  withSecrets: boolean;
  /** Sends the changes. `key` is the same for as long as they are. */
  send: (changes: Changes, key: string) => Promise<unknown>;
  onClose: () => void;
}

/** A form that changes a stored request, for an edit or a retry. */
export function ChangesDialog({ title, verb, request, withSecrets, send, onClose }: Props) {
  const before = useMemo(() => draftOf(request), []);
  const [draft, setDraft] = useState(before);
  const [problems, setProblems] = useState<Problems>({});
  const key = useMemo(() => crypto.randomUUID(), [draft]);

  const change = (changes: Partial<Draft>) => {
    setDraft((old) => ({ ...old, ...changes }));
    setProblems({});
  };

  const submit = async (event: Event) => {
    event.preventDefault();
    const { problems, ...changes } = readChanges(before, draft);
    if (Object.keys(problems).length) return setProblems(problems);
    try {
      await send(changes, key);
      onClose();
    } catch (error) {
      setProblems(placeRefusal(error, draft));
    }
  };

  return (
    <Dialog title={title} onClose={onClose}>
      <form class="submit changes" noValidate onSubmit={submit}>
        <Form.Provider value={{ draft, problems, change }}>
          <section aria-label="What to change">
            {!request.sandbox && <Command />}
            <Text name="name" label="Name" span={2} />
            <Text name="group" label="Group" placeholder="none" />
            <Text name="priority" label="Priority" />
            <Text name="cpus" label="CPUs" placeholder="default" />
            <Text name="memory" label="Memory" placeholder="default" />
            <Text name="timeout" label="Time limit" placeholder="default" />
            <Text name="retries" label="Retries" />
            {withSecrets && <SecretFields />}
            <NotifyFields />
          </section>
        </Form.Provider>
        <p class="problem" role="alert">
          {problems.form}
        </p>
        <footer>
          <button type="button" onClick={onClose}>
            Cancel
          </button>
          <button type="submit" class="primary">
            {verb}
          </button>
        </footer>
      </form>
    </Dialog>
  );
}
