/** An error that the caller can act on. Its `kind` is "input", "unsupported", "settings", "download" or "device". */
export class PalmtopError extends Error {
  name = "PalmtopError";

  constructor(kind, message, options) {
    super(message, options);
    this.kind = kind;
  }
}

export function downloadError(url, reason, cause) {
  const remedy = "Check the connection, and that the server has the whole exported folder. Then reload the page.";
  return new PalmtopError("download", `Cannot download ${url.pathname}: ${reason}. ${remedy}`, { cause });
}

export function indexError(indices, table, value, rows) {
  const where = indices ? `${indices} holds` : "The inputs lead to the index";
  return new PalmtopError(
    "input",
    `${where} ${value}, but the table${table ? ` ${table}` : ""} has rows 0 to ${Number(rows) - 1}. ` +
      "Check that the inputs were made for this model, with its own tokenizer.",
  );
}
