/** Weir has answered with an error, such as 400 for a check that lacks its key. Nothing was charged. */
export class WeirError extends Error {
  override name = "WeirError";

  constructor(
    readonly status: number,
    detail: string,
  ) {
    super(`Weir answered ${status}: ${detail}`);
  }
}

/** Weir could not be reached, or did not answer in time. */
export class UnavailableError extends Error {
  override name = "UnavailableError";
}
