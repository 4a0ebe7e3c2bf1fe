const PIECE = 4 << 20;
const PIECES_IN_FLIGHT = 4;

/** Writes a download to buffers as it arrives, so that the page never holds it. A part is {buffer, offset, length}. */
export async function upload(queue, chunks, parts) {
  const piece = new Uint8Array(PIECE);
  let start = 0; // the offset of `piece` in the file
  let filled = 0;
  let pieces = 0;

  function flush() {
    for (const { buffer, offset, length } of parts) {
      const [from, to] = [Math.max(offset, start), Math.min(offset + length, start + filled)];
      if (from < to) queue.writeBuffer(buffer, from - offset, piece, from - start, Math.ceil((to - from) / 4) * 4);
    }
    start += filled;
    filled = 0;
  }

  for await (let chunk of chunks) {
    while (chunk.length) {
      const some = chunk.subarray(0, PIECE - filled);
      piece.set(some, filled);
      filled += some.length;
      chunk = chunk.subarray(some.length);
      if (filled < PIECE) continue;
      flush();
      if (++pieces % PIECES_IN_FLIGHT === 0) await queue.onSubmittedWorkDone();
    }
  }
  flush();
  await queue.onSubmittedWorkDone();
}
