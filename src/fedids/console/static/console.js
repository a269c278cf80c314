// Keys, live updates and the map's highlights. Every page also works without this script.
"use strict";

const REFRESH_MS = 3000;
const one = selector => document.querySelector(selector);
const all = (selector, within = document) => [...within.querySelectorAll(selector)];

// Storage belongs to one port, so the bare address can lead a signed-in browser back to its pages.
if (document.body.dataset.home) localStorage.home = document.body.dataset.home;
else if (localStorage.home && location.pathname === "/" && !one("[role=alert]")) location.replace(localStorage.home);

function moveBy(step) {
  const rows = all("[data-row]");
  const here = rows.findIndex(row => row.closest("li, tr").contains(document.activeElement));
  rows[Math.max(0, Math.min(rows.length - 1, here + step))]?.focus();
}

// A key follows a link, and only moves to a button or a field: no single key changes anything.
addEventListener("keydown", event => {
  if (event.ctrlKey || event.metaKey || event.altKey || one("dialog[open]")) return;
  if (event.target.matches("input:not([type=checkbox]), textarea, select")) {
    if (event.key === "Escape") event.target.blur();
    return;
  }
  const target = all("[data-key]").find(element => element.dataset.key === event.key);
  if (event.key === "j" || event.key === "k") moveBy(event.key === "j" ? 1 : -1);
  else if (target?.matches("a, [data-opens]")) target.click();
  else if (target) target.focus();
  else return;
  event.preventDefault();
});

addEventListener("click", async ({ target }) => {
  if (target.dataset.opens) one(target.dataset.opens).showModal();
  if ("all" in target.dataset) all("[name=change][type=checkbox]").forEach(box => (box.checked = target.checked));
  if ("copy" in target.dataset) {
    getSelection().selectAllChildren(target.previousElementSibling);
    await navigator.clipboard.writeText(target.previousElementSibling.textContent);
    target.textContent = "Copied";
  }
});

// Filters apply as they change, and the page is not left, so the keyboard's focus stays where it is.
let typing;
addEventListener("input", ({ target: { form } }) => {
  if (!form?.matches("form.filters")) return;
  clearTimeout(typing);
  typing = setTimeout(() => {
    history.replaceState(null, "", "?" + new URLSearchParams([...new FormData(form)].filter(([, value]) => value)));
    refresh({ isUnasked: false });
  }, 200);
});

function highlight({ target }) {
  const box = target.closest?.(".box");
  all(".lit").forEach(element => element.classList.remove("lit"));
  for (const line of box ? all(`[data-ends~="${box.id}"]`) : []) {
    for (const element of [line, ...line.dataset.ends.split(" ").map(id => one("#" + id))]) element.classList.add("lit");
  }
}
addEventListener("pointerover", highlight);
addEventListener("focusin", highlight);

// Each part that is marked data-live is replaced when the server gives it differently, keeping focus and ticks.
// A part in which text is selected waits, so that it can be copied.
const served = new Map(all("[data-live]").map(part => [part.id, part.innerHTML]));
let latest = 0;

async function refresh({ isUnasked }) {
  const asked = ++latest;
  const response = await fetch(location.href).catch(() => null);
  const text = response?.ok && (await response.text().catch(() => null));
  if (asked !== latest) return;
  one("#offline").hidden = Boolean(text);
  if (!text) return;
  const page = new DOMParser().parseFromString(text, "text/html");
  document.title = page.title;
  for (const part of all("[data-live]")) {
    const fresh = page.getElementById(part.id);
    if (!fresh || fresh.innerHTML === served.get(part.id)) continue;
    if (isUnasked && !getSelection().isCollapsed && getSelection().containsNode(part, true)) continue;
    served.set(part.id, fresh.innerHTML);
    const focused = part.contains(document.activeElement) && document.activeElement.id;
    const ticked = all(":checked", part).map(box => box.id);
    const known = new Set(all("[data-row]", part).map(row => row.id));
    part.replaceChildren(...fresh.childNodes);
    all("[type=checkbox]", part).forEach(box => (box.checked = ticked.includes(box.id)));
    if (focused) document.getElementById(focused)?.focus({ preventScroll: true });
    for (const row of isUnasked ? all("[data-row]", part) : []) {
      if (!known.has(row.id)) row.closest("li, tr").classList.add("fresh");
    }
  }
}

async function keepFresh() {
  if (!document.hidden) await refresh({ isUnasked: true });
  setTimeout(keepFresh, REFRESH_MS);
}
if (served.size) setTimeout(keepFresh, REFRESH_MS);
all(".scripted").forEach(element => (element.hidden = false));
