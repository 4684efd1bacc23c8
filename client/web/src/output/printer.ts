import { OutputGap_Cause as Cause, type StreamJobOutputResponse as Message } from "../gen/job/v1/job_pb";
import { cleanStart, Joiner } from "./bytes";
import { gapNote } from "./notes";
import type { Position, Screen } from "./screen";

export const startOf = ({ attempt, offset, index }: Message): Position => ({ attempt, index, offset: Number(offset) });

export function endOf(message: Message): Position {
  return { ...startOf(message), offset: Number(message.offset + (message.gap?.bytes ?? 0n)) + message.output.length };
}

/** Puts the output and gaps of successive messages on a screen. */
export class Printer {
  private readonly joiner = new Joiner();
  private cut = false;

  constructor(private readonly screen: Screen) {}

  /** Says that what comes next does not continue what came before. */
  jumpTo(position: Position): void {
    this.joiner.clear();
    this.cut = position.offset > 0;
  }

  async print(message: Message, output = message.output): Promise<void> {
    const { screen } = this;
    const start = startOf(message);
    if (message.gap) {
      // Output is overwritten from its start, so nothing earlier is left either.
      const { cause, bytes } = message.gap;
      const all = !screen.first.peek() && (cause === Cause.OVERWRITTEN || cause === Cause.EVICTED);
      screen.first.value ??= all ? { ...start, offset: 0 } : start;
      screen.note(gapNote(all ? message.offset + bytes : bytes, cause));
      this.joiner.clear();
      this.cut = false;
    } else if (output.length > 0) {
      const skipped = this.cut ? cleanStart(output) : 0;
      this.cut = false;
      screen.first.value ??= { ...start, offset: start.offset + skipped };
      const end = { ...start, offset: start.offset + output.length };
      await screen.write(this.joiner.push(message.stream, output.subarray(skipped)), end);
    }
  }
}
