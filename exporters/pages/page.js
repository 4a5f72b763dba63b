"use strict";

// What every page has: the theme, local times, sorting, and updates. Names only ever become text nodes.

const UPDATE_MILLISECONDS = 3000;
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

function setUpTheme() {
  const root = document.documentElement;
  // A browser may deny storage, above all to a file. The choice then lasts until the page is left.
  try {
    if (localStorage.stepwatchTheme) root.dataset.theme = localStorage.stepwatchTheme;
  } catch {}
  document.getElementById("theme").addEventListener("click", () => {
    const isDark = root.dataset.theme ? root.dataset.theme === "dark" : systemIsDark.matches;
    root.dataset.theme = isDark ? "light" : "dark";
    try {
      localStorage.stepwatchTheme = root.dataset.theme;
    } catch {}
    dispatchEvent(new Event("themechange"));
  });
  systemIsDark.addEventListener("change", () => dispatchEvent(new Event("themechange")));
}

function showLocalTimes(within) {
  const style = { month: "short", day: "numeric", hour: "numeric", minute: "2-digit", second: "2-digit" };
  for (const time of within.querySelectorAll("time")) {
    time.textContent = new Date(time.dateTime).toLocaleString([], style);
    time.title = time.dateTime;
  }
}

function sortBy(heading) {
  const numeric = heading.classList.contains("number");
  const current = heading.getAttribute("aria-sort");
  const descending = current ? current === "ascending" : numeric;
  for (const other of heading.parentElement.cells) other.removeAttribute("aria-sort");
  heading.setAttribute("aria-sort", descending ? "descending" : "ascending");

  const body = heading.closest("table").tBodies[0];
  const keyOf = (row) => {
    const cell = row.cells[heading.cellIndex];
    return numeric ? cell.dataset.value : cell.textContent.trim();
  };
  const compare = numeric ? (a, b) => a - b : (a, b) => a.localeCompare(b);
  const known = [...body.rows].filter(keyOf);
  known.sort((a, b) => (descending ? -1 : 1) * compare(keyOf(a), keyOf(b)));
  body.prepend(...known); // what is unknown stays last
}

async function update(main) {
  const response = await fetch(location.href, { signal: AbortSignal.timeout(30000) });
  if (!response.ok) throw new Error(response.statusText);
  const fresh = new DOMParser().parseFromString(await response.text(), "text/html").querySelector("main");
  showLocalTimes(fresh);
  const isTyping = [...main.querySelectorAll("input")].some((input) => input.value !== input.defaultValue);
  const inUse = isTyping || !getSelection().isCollapsed || main.querySelector("a:active, :focus-visible");
  if (inUse || fresh.innerHTML === main.innerHTML) return;
  const offsets = [...main.querySelectorAll(".scroll")].map((box) => box.scrollLeft);
  main.replaceChildren(...fresh.childNodes);
  main.querySelectorAll(".scroll").forEach((box, index) => (box.scrollLeft = offsets[index] ?? 0));
}

async function keepUpdated(main) {
  for (;;) {
    await new Promise((resolve) => setTimeout(resolve, UPDATE_MILLISECONDS));
    if (document.hidden) continue;
    document.getElementById("stale").hidden = await update(main).then(() => true, () => false);
  }
}

setUpTheme();
showLocalTimes(document);
for (const button of document.querySelectorAll(".sortable th button")) {
  button.addEventListener("click", () => sortBy(button.parentElement));
}
document.querySelectorAll("main[data-updates]").forEach(keepUpdated);
