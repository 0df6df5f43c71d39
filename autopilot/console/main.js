import { getJson, hasToken, session, signOut } from "./lib/api.js";
import { createPoller } from "./lib/async-state.js";
import { h, mount, scheduleRender } from "./lib/dom.js";
import { createFleetPage } from "./pages/fleet.js";
import { createJobPage } from "./pages/job.js";
import { createSignInPage } from "./pages/sign-in.js";

const THEME_STORAGE_KEY = "autopilot-theme";
const root = document.documentElement;
const renderSignInPage = createSignInPage(() => loadRoute({ force: true }));
let currentPage = null;

// The job name is in the URL fragment, which neither browsers nor proxies rewrite.
function loadRoute({ force }) {
  const params = new URLSearchParams(location.hash.slice(1));
  const job = params.get("job");
  if (force || currentPage.job !== job) {
    currentPage?.abortController.abort();
    const abortController = new AbortController();
    const { signal } = abortController;
    createPoller(signal, 10, async () => (session.canWrite = (await getJson("access")).may_write));
    currentPage = { job, abortController, render: job ? createJobPage(job, signal) : createFleetPage(signal) };
    document.title = `${job ?? "Fleet"} · Flink Autopilot`;
    if (!force) document.querySelector("main").focus({ preventScroll: true });
    scrollTo(0, 0);
  }
  currentPage.tab = params.get("tab");
  scheduleRender();
}

const isDarkTheme = () =>
  root.dataset.theme ? root.dataset.theme === "dark" : matchMedia("(prefers-color-scheme: dark)").matches;

function toggleTheme() {
  root.dataset.theme = isDarkTheme() ? "light" : "dark";
  localStorage.setItem(THEME_STORAGE_KEY, root.dataset.theme);
}

function renderApp() {
  const isSignedIn = hasToken() && !session.requiresSignIn;
  if (session.requiresSignIn) currentPage.abortController.abort();
  const renderPage = session.requiresSignIn ? renderSignInPage : currentPage.render;
  return [
    h(
      "header.app-header",
      h("a.brand", { href: "#" }, h("img", { src: "console/icon.svg", alt: "" }), "Flink Autopilot"),
      isSignedIn && !session.canWrite && h("span.badge", "Read-only"),
      h("a.header-item", { href: "api/openapi.json" }, "API"),
      h("button.header-item", { onclick: toggleTheme }, isDarkTheme() ? "Light" : "Dark"),
      isSignedIn && h("button.header-item", { onclick: signOut }, "Sign out"),
    ),
    h(
      "main",
      { tabindex: -1 },
      h(".stack", { key: session.requiresSignIn || currentPage }, renderPage(currentPage.tab)),
    ),
  ];
}

const storedTheme = localStorage.getItem(THEME_STORAGE_KEY);
if (storedTheme) root.dataset.theme = storedTheme;
addEventListener("hashchange", () => loadRoute({ force: false }));
addEventListener("resize", scheduleRender);
loadRoute({ force: true });
mount(document.getElementById("app"), renderApp);
