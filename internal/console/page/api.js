// Calls to the server, and the session that they carry.
import { el, fill } from "./dom.js";

const readTimeoutMs = 8000;

export const isSignedIn = () => Boolean(localStorage.getItem("session"));

export async function request(method, path, body) {
  const session = localStorage.getItem("session");
  const headers = { "Content-Type": "application/json", ...(session && { Authorization: `Bearer ${session}` }) };
  const signal = method === "GET" ? AbortSignal.timeout(readTimeoutMs) : undefined; // a change may wait for an agent or a person
  const response = await fetch(path, { method, headers, body: body && JSON.stringify(body), signal }).catch(() => null);
  const answer = await response?.json().catch(() => null);
  if (!answer) throw new Error("Postern does not answer. Is its process running?");
  if (response.status === 401 && path !== "/session" && session === localStorage.getItem("session")) clearSession();
  if (!response.ok) throw new Error(answer.error);
  return answer;
}

export const api = (method, path, body) => request(method, `/api/v1/${path}`, body);

export const get = (path, query) => api("GET", query ? `${path}?${new URLSearchParams(Object.entries(query).filter(([, v]) => v))}` : path);

export async function signIn(proof) {
  localStorage.setItem("session", (await request("POST", "/session", proof)).token);
}

export function clearSession() {
  localStorage.removeItem("session");
  dispatchEvent(new Event("signedout"));
}

const names = new Map();

// renderName shows a Slack id, and its name once learnNames has that.
export function renderName(id) {
  if (id.startsWith("operator:")) return el("span", `${id.slice("operator:".length)} (operator)`);
  return el("span.name", { title: id, "data-id": id }, label(id));
}

function label(id) {
  if (id[0] === "D") return "Direct message";
  return names.get(id) ? ("CG".includes(id[0]) ? "#" : "@") + names.get(id) : id;
}

// findUserID returns the id of a name that a page has shown, or else what was typed.
export const findUserID = (typed) => [...names].find(([id, name]) => "UW".includes(id[0]) && name?.toLowerCase() === typed.replace(/^@/, "").toLowerCase())?.[0] ?? typed;

export async function resolveNames() {
  const shown = () => [...document.querySelectorAll(".name")];
  const ids = [...new Set(shown().map((node) => node.dataset.id))].filter((id) => /^[CGUW]\w+$/.test(id) && !names.has(id)).slice(0, 50);
  if (!ids.length) return;
  for (const id of ids) names.set(id, "");
  const found = await get("names", { ids: ids.join() }).catch(() => null);
  for (const id of ids) found ? names.set(id, found[id]) : names.delete(id);
  for (const node of shown()) if (found?.[node.dataset.id]) fill(node, label(node.dataset.id));
}
