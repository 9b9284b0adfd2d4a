// Fetches the view that the address names, and keeps it current. The server renders it.
// The session goes in a header: a cookie would also reach every other port of this host.
const REFRESH_MS = 5000, PATIENCE_MS = 30000, SESSION = "aliquot-session";
const NO_ANSWER = "The server does not answer. Check that it still runs; behind a proxy, reload.";
const view = document.getElementById("view"), notice = document.getElementById("notice");
let shownAt = null, timer = null;

const address = new URL(location);
if (address.searchParams.has("token")) {
  localStorage.setItem(SESSION, address.searchParams.get("token"));
  address.searchParams.delete("token");
  history.replaceState(null, "", address);
}

function call(url, options = {}) {
  const headers = { "Aliquot-Session": encodeURI(localStorage.getItem(SESSION) ?? "") };
  return fetch(url, { headers, signal: AbortSignal.timeout(PATIENCE_MS), ...options });
}

// Changes only what differs, so that the focus, a selection and typed text survive.
function patch(old, fresh) {
  if (old.isEqualNode(fresh)) return;
  if (old.nodeName !== fresh.nodeName || old.id !== fresh.id) return old.replaceWith(fresh);
  if (old.nodeType !== Node.ELEMENT_NODE) return void (old.nodeValue = fresh.nodeValue);
  for (const name of old.getAttributeNames()) if (!fresh.hasAttribute(name)) old.removeAttribute(name);
  for (const { name, value } of fresh.attributes) {
    if (old.getAttribute(name) !== value) old.setAttribute(name, value);
  }
  const olds = [...old.childNodes], freshes = [...fresh.childNodes];
  freshes.forEach((node, at) => (at < olds.length ? patch(olds[at], node) : old.append(node)));
  olds.slice(freshes.length).forEach((node) => node.remove());
}

function tell(text) {
  if (notice.textContent !== text) notice.textContent = text;
}

function fail(problem) {
  const since = shownAt ? `These figures are from ${shownAt.toLocaleTimeString()}. ` : "";
  tell(`${since}${problem} This page keeps trying.`);
}

async function refresh() {
  clearTimeout(timer);
  try {
    const query = new URLSearchParams(location.search);
    query.set("format", "html");
    const answer = await call(`${document.body.dataset.source}?${query}`);
    const page = new DOMParser().parseFromString(await answer.text(), "text/html");
    const fresh = page.getElementById("view");
    if (!fresh) {
      fail(`Something between you and aliquot answered with status ${answer.status}. Reload to sign in again.`);
    } else if (answer.status >= 500 && shownAt) {
      fail(page.getElementById("problem").textContent);
    } else {
      patch(view, fresh);
      document.title = page.title;
      shownAt = answer.ok ? new Date() : null;
      tell("");
    }
  } catch {
    fail(NO_ANSWER);
  }
  clearTimeout(timer);
  if (!document.hidden) timer = setTimeout(refresh, Number(view.dataset.refreshMs ?? REFRESH_MS));
}

const actions = {
  async copy(button) {
    const command = button.previousElementSibling;
    getSelection().selectAllChildren(command);
    if (!navigator.clipboard) return;  // Without HTTPS, the selection must do.
    await navigator.clipboard.writeText(command.textContent);
    button.textContent = "Copied";
  },
  async download(button) {
    const answer = await call(button.dataset.url);
    if (!answer.ok) return tell(`The download failed: ${(await answer.json()).error}`);
    const href = URL.createObjectURL(await answer.blob());
    Object.assign(document.createElement("a"), { href, download: button.dataset.name }).click();
  },
  skip() {
    document.querySelector("main").focus();
  },
  signOut() {
    localStorage.removeItem(SESSION);
    location.reload();
  },
};

document.addEventListener("click", ({ target }) => {
  const button = target.closest("[data-action]");
  if (button) actions[button.dataset.action](button);
});

document.addEventListener("submit", async (event) => {
  if (event.target.id !== "sign-in") return;
  event.preventDefault();
  const field = event.target.querySelector("input");
  const answer = await call("api/v1/session", { method: "POST", body: field.value.trim() });
  const { session, error } = await answer.json();
  field.setCustomValidity(error ?? "");
  if (!field.reportValidity()) return field.addEventListener("input", () => field.setCustomValidity(""));
  localStorage.setItem(SESSION, session);
  refresh();
});

addEventListener("unhandledrejection", ({ reason }) => tell(`That did not work: ${reason.message}`));
document.addEventListener("visibilitychange", () => document.hidden || refresh());
refresh();
