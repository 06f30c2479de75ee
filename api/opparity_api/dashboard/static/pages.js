// Without a limit, a server that hangs would leave an old result looking current.
const TIMEOUT_MS = 20_000;

/** Another of the dashboard's pages, parsed, and the reply that it came in. */
export async function fetchPage(url) {
  const reply = await fetch(url, { headers: { Accept: "text/html" }, signal: AbortSignal.timeout(TIMEOUT_MS) });
  return { page: new DOMParser().parseFromString(await reply.text(), "text/html"), reply };
}
