/** An error that the caller can act on. Its `kind` is "input", "unsupported", "settings" or "device". */
export class PalmtopError extends Error {
  name = "PalmtopError";

  constructor(kind, message, options) {
    super(message, options);
    this.kind = kind;
  }
}

export function indexError(indices, table, value, rows) {
  const where = indices ? `${indices} holds` : "The inputs lead to the index";
  return new PalmtopError(
    "input",
    `${where} ${value}, but the table${table ? ` ${table}` : ""} has rows 0 to ${Number(rows) - 1}. ` +
      "Check that the inputs were made for this model, with its own tokenizer.",
  );
}
