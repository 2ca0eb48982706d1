// Light or dark, as the reader last chose. It runs in the page's head, before anything is drawn.
"use strict";
{
  const KEY = "soma-bench-theme";
  const style = document.documentElement.style;
  const withStorage = (use) => {
    try {
      return use(localStorage);
    } catch {
      return null; // a browser may refuse it, and the choice then lasts until a reload
    }
  };
  style.colorScheme = withStorage((storage) => storage.getItem(KEY)) ?? "";
  addEventListener("click", (event) => {
    if (event.target.id !== "theme") return;
    const preferred = matchMedia("(prefers-color-scheme: dark)").matches ? "dark" : "light";
    style.colorScheme = (style.colorScheme || preferred) === "dark" ? "light" : "dark";
    withStorage((storage) => storage.setItem(KEY, style.colorScheme));
  });
}
