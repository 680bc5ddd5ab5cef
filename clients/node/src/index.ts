export { Client, type CheckOptions, type ClientOptions, type WaitOptions } from "./client.js";
export { UnavailableError, WeirError } from "./errors.js";
export { Hold } from "./hold.js";
export { holdOf } from "./middleware.js";
export type { Answer, Attributes, Standing } from "./protocol.js";
