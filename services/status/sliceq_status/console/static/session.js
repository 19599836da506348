// Who is signed in: by a token that was typed, or by the OpenID provider's code flow. All is kept in this tab only.

const TOKEN = "sliceq-token";
const RENEWAL = "sliceq-renewal";
const FLOW = "sliceq-flow";
const TIMEOUT_MS = 30_000;
const RETRY_MS = 15_000;
const redirectUri = new URL(".", document.baseURI).href;

const kept = (key) => JSON.parse(sessionStorage.getItem(key));
const keep = (key, value) => sessionStorage.setItem(key, JSON.stringify(value));

let problem = null;
let pending = finishSignIn();

export const hasToken = () => sessionStorage.getItem(TOKEN) !== null;

/** Why the provider's sign-in last failed, if it did. */
export const signInProblem = () => problem;

/** The provider's address, or null if there is none. */
export const provider = () => call("").then(({ issuer }) => issuer, () => null);

/** With null it signs out, at the provider too. */
export function keepToken(token) {
  const renewal = kept(RENEWAL);
  if (renewal) call("/revoke", { refreshToken: renewal.refreshToken }).catch(() => {});
  forget();
  problem = null;
  if (token) sessionStorage.setItem(TOKEN, token);
}

/** The headers that say who asks. Calls take turns, since a refresh token may be good only once. */
export async function authorization() {
  await (pending = pending.then(renewIfDue));
  return hasToken() ? { Authorization: `Bearer ${sessionStorage.getItem(TOKEN)}` } : {};
}

/** Leaves for the provider's page, and gives true; or else `signInProblem` says why not. */
export async function startSignIn() {
  try {
    const { url, state, verifier } = await call("/code", { redirectUri });
    keep(FLOW, { state, verifier, page: location.hash });
    location.assign(url);
    return true;
  } catch (error) {
    problem = error.message;
    return false;
  }
}

async function finishSignIn() {
  const [answer, flow] = [new URLSearchParams(location.search), kept(FLOW)];
  if (!answer.has("state")) return;
  const isOurs = flow?.state === answer.get("state");
  sessionStorage.removeItem(FLOW);
  history.replaceState(null, "", redirectUri + (isOurs ? flow.page : ""));
  try {
    if (!isOurs) throw new Error("that sign-in was not begun in this tab");
    if (answer.has("error")) throw new Error(`the provider refused: ${answer.get("error_description") ?? answer.get("error")}`);
    take(await call("/token", { grant: "code", code: answer.get("code"), verifier: flow.verifier, redirectUri }));
  } catch (error) {
    problem = error.message;
  }
}

async function renewIfDue() {
  const renewal = kept(RENEWAL);
  if (!renewal || Date.now() < renewal.at) return;
  const isStillWanted = () => kept(RENEWAL)?.refreshToken === renewal.refreshToken;
  try {
    const answer = await call("/token", { grant: "refresh", refreshToken: renewal.refreshToken });
    if (isStillWanted()) take({ ...answer, refreshToken: answer.refreshToken ?? renewal.refreshToken });
  } catch (error) {
    if (!isStillWanted()) return;
    problem = error.message;
    if (error.status === 401 || error.status === 403) forget();
    else keep(RENEWAL, { ...renewal, at: Date.now() + RETRY_MS });
  }
}

function take({ accessToken, refreshToken, expiresIn }) {
  problem = null;
  sessionStorage.setItem(TOKEN, accessToken);
  keep(RENEWAL, refreshToken ? { refreshToken, at: Date.now() + (1000 * expiresIn) / 2 } : null);
}

function forget() {
  sessionStorage.removeItem(TOKEN);
  sessionStorage.removeItem(RENEWAL);
}

async function call(step, body) {
  const request = body && { method: "POST", body: JSON.stringify(body) };
  const response = await fetch(`sliceq/v1/signIn${step}`, { ...request, signal: AbortSignal.timeout(TIMEOUT_MS) });
  const answer = await response.json().catch(() => null);
  if (response.ok) return answer;
  const message = answer?.error?.message ?? `the server answered ${response.status}`;
  throw Object.assign(new Error(message), { status: response.status });
}
