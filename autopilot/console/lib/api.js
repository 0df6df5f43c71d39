// The token is not a cookie: browsers send cookies with cross-site requests, and to other ports.
const TOKEN_STORAGE_KEY = "autopilot-token";
const REQUEST_TIMEOUT_MS = 60_000;

export const session = { requiresSignIn: false, canWrite: false };
export const hasToken = () => sessionStorage.getItem(TOKEN_STORAGE_KEY) !== null;

export class ApiError extends Error {
  constructor({ code, message }) {
    super(message);
    this.code = code;
  }
}

export const createConflictError = (message) => new ApiError({ code: "conflict", message });

export async function sendRequest(method, path, query = {}, body = undefined) {
  const headers = body ? { "Content-Type": "application/json" } : {};
  if (hasToken()) headers.Authorization = `Bearer ${sessionStorage.getItem(TOKEN_STORAGE_KEY)}`;
  let response, responseBody;
  try {
    response = await fetch(`api/${path}?${new URLSearchParams(query)}`, {
      method,
      headers,
      body: body && JSON.stringify(body),
      signal: AbortSignal.timeout(REQUEST_TIMEOUT_MS),
    });
    responseBody = await response.json();
  } catch {
    const message = "The service is unreachable; check that `autopilot run` is running";
    throw new ApiError({ code: "unreachable", message });
  }
  if (response.ok) return responseBody;
  if (response.status === 401) session.requiresSignIn = true;
  throw new ApiError(responseBody);
}

export const getJson = (path, query) => sendRequest("GET", path, query);
export const postJson = (path, query, body) => sendRequest("POST", path, query, body);

export async function signIn(token) {
  sessionStorage.setItem(TOKEN_STORAGE_KEY, token);
  try {
    if (!/^[!-~]+$/.test(token)) throw new ApiError({ code: "unauthorized" });
    session.canWrite = (await getJson("access")).may_write;
    session.requiresSignIn = false;
  } catch (error) {
    sessionStorage.removeItem(TOKEN_STORAGE_KEY);
    throw error;
  }
}

export function signOut() {
  sessionStorage.removeItem(TOKEN_STORAGE_KEY);
  location.reload();
}
