import { signal } from "@preact/signals";
import { jobs, sleep, withReconnect } from "../api";
import { millis } from "../format";
import type { StreamJobOutputResponse as Message } from "../gen/job/v1/job_pb";
import { attemptNote, memberNote, skipNote } from "./notes";
import { endOf, Printer, startOf } from "./printer";
import type { Position, Screen } from "./screen";

const tailBytes = 256 << 10;
/** The page skips ahead once it has drawn this many bytes in a row this long after their time. */
const maxLagMs = 1500;
const maxLateBytes = 4 * tailBytes;

/** Shows a job's tail and follows it to its end. */
export class Live {
  /** Whether the server has answered. */
  readonly opened = signal(false);
  readonly ended = signal(false);
  /** Set while it waits, so as not to push out the lines that the user has scrolled back to. */
  readonly paused = signal(false);

  private readonly printer: Printer;
  /** After the last byte that was taken. */
  private position: Position | undefined;
  private wantTail = true;
  /** The least age that a chunk has had on arrival. Ages are relative to it, since clocks differ. */
  private minAge = Number.POSITIVE_INFINITY;
  private lateBytes = 0;

  constructor(
    private readonly screen: Screen,
    private readonly id: string,
    private readonly attempt: number,
  ) {
    this.printer = new Printer(screen);
  }

  async follow(signal: AbortSignal): Promise<void> {
    while (!this.ended.value) await withReconnect((connection) => this.read(connection), signal);
  }

  /** Reads one stream, until the job ends or another stream is needed. */
  private async read(signal: AbortSignal): Promise<void> {
    const { id, position, wantTail } = this;
    const request = {
      id,
      index: position?.index,
      attempt: position?.attempt ?? this.attempt,
      laterAttempts: this.attempt === 0,
      start: { case: wantTail ? "tailBytes" : "offset", value: BigInt(wantTail ? tailBytes : (position?.offset ?? 0)) },
    } as const;
    const onHeader = () => {
      this.opened.value = true;
    };
    for await (const message of jobs.streamJobOutput(request, { signal, onHeader })) {
      if (message.pull) continue; // the page's head shows that
      const canPrint = this.screen.atBottom.peek() || (await this.screen.hasRoomFor(message.output));
      if (!canPrint) await this.untilFollowed(signal);
      signal.throwIfAborted();
      if (message.status) {
        await this.screen.drawn();
        this.ended.value = true;
        return;
      }
      if (!wantTail && message.index !== position?.index) {
        // The offset that resumed one member took the place of the tail, which the rest need.
        this.position = { index: message.index, attempt: 0, offset: 0 };
        this.wantTail = true;
        return;
      }
      const accepted = this.markBreak(message);
      if (!accepted) return;
      this.position = endOf(message);
      await this.printer.print(message);
      if (this.isBehind(message)) {
        await this.untilFollowed(signal);
        this.wantTail = true;
        return;
      }
    }
  }

  /** Marks where a message does not continue the last. It returns false if the stream must resume instead. */
  private markBreak(message: Message): boolean {
    const from = this.position;
    const to = startOf(message);
    const sameMember = from !== undefined && from.attempt > 0 && from.index === to.index;
    const sameLog = sameMember && from.attempt === to.attempt;
    if (this.wantTail || !sameLog) {
      this.wantTail = false;
      this.minAge = Number.POSITIVE_INFINITY;
      this.lateBytes = 0;
    }
    if (sameLog && to.offset <= from.offset) return to.offset === from.offset;

    if (sameLog) this.screen.note(skipNote(to.offset - from.offset));
    else if (!sameMember && to.index !== undefined) this.screen.note(memberNote(to.index, to.offset));
    if (!sameLog && to.attempt > 1) this.screen.note(attemptNote(to.attempt, message.previousAttempt));
    this.printer.jumpTo(to);
    return true;
  }

  private isBehind({ time, output }: Message): boolean {
    if (!time) return false;
    const age = Date.now() - millis(time);
    this.minAge = Math.min(this.minAge, age);
    const late = age - this.minAge > maxLagMs;
    this.lateBytes = late ? this.lateBytes + output.length : 0;
    return this.lateBytes > maxLateBytes;
  }

  private async untilFollowed(signal: AbortSignal): Promise<void> {
    while (!this.screen.atBottom.peek() && !signal.aborted) {
      this.paused.value = true;
      await sleep(100, signal);
    }
    this.paused.value = false;
  }
}
