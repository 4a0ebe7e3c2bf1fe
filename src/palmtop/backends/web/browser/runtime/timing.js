// Times a model in the page, for `palmtop profile` and for an export's own page. All times are in seconds.

const MIN_TICKS = 20;
const MAX_BATCH_RUNS = 4096;

const now = () => performance.now() / 1000;

let timesHidden = 0;
globalThis.document?.addEventListener("visibilitychange", () => (timesHidden += document.hidden));

/** The clock's resolution. Chrome has 5 microseconds in an isolated page and 100 in any other, Safari 1000. */
export function clockTick() {
  const steps = [];
  for (let last = now(); steps.length < 5;) {
    const time = now();
    if (time > last) steps.push(time - last);
    last = time;
  }
  return Math.min(...steps);
}

/**
 * Yields an empty batch after the warm-up, and then the timed runs in batches of {starts, seconds, notes}. The notes
 * cover all the runs so far, and go in a report's details.
 *
 * Runs too short for the clock are timed together and share the time equally. With a period,
 * each run waits for the next multiple of it, and is timed alone.
 */
export async function* timeRuns(
  model,
  feeds,
  { warmup, iterations, minSeconds = 0, period = 0, batchSeconds = 0.25 },
) {
  const shortest = period ? 0 : MIN_TICKS * clockTick();
  let origin = now();
  for (let run = 0; run < warmup; run++) {
    if (period) await nextFrame(origin, period);
    await model.run(feeds[run % feeds.length]);
  }
  yield { starts: [], seconds: [], notes: {} };
  const hiddenBefore = timesHidden;
  origin = now();
  for (let runs = 0, groupedRuns = 0, done = false; !done;) {
    const batch = { starts: [], seconds: [], notes: {} };
    const begun = now();
    do {
      if (period) await nextFrame(origin, period);
      const start = now();
      let together = 0;
      let end = start;
      do {
        await model.run(feeds[(runs + together++) % feeds.length]);
        end = now();
      } while (end - start < shortest);
      const each = (end - start) / together;
      for (let i = 0; i < together && !done; i++) {
        batch.starts.push(start - origin + i * each);
        batch.seconds.push(each);
        groupedRuns += together > 1;
        done = ++runs >= iterations && batch.starts.at(-1) + each >= minSeconds;
      }
    } while (!done && now() - begun < batchSeconds && batch.seconds.length < MAX_BATCH_RUNS);
    if (groupedRuns) {
      batch.notes.clock = `${groupedRuns} runs were too short for the page's clock, and have their group's mean`;
    }
    if (timesHidden > hiddenBefore) batch.notes.tab = "left the screen, where browsers slow it down: measure again";
    yield batch;
  }
}

/** Waits for the next multiple of the period. It spins at the end, since a timer may fire a little early. */
async function nextFrame(origin, period) {
  const current = Math.floor((now() - origin) / period + 1e-6); // A coarse clock can stand on the frame's very start.
  const due = origin + (current + 1) * period;
  await new Promise((resolve) => setTimeout(resolve, 1000 * (due - now())));
  while (now() < due);
}
