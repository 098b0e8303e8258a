// Loads the console. It imports nothing itself, so that it still runs if one of the other files fails to arrive.

const RETRIED = "box-console-reloaded";
const PAUSE_MS = 1000;

try {
  // Reading the rules of a style sheet that did not arrive throws.
  for (const link of document.querySelectorAll("link[rel=stylesheet]")) link.sheet.cssRules;
  await import("./main.js");
  sessionStorage.removeItem(RETRIED);
} catch (error) {
  console.error(error);
  const reload = () => location.reload(); // A browser remembers a failed import for as long as the page lasts.
  document.querySelector("#loading span").textContent = "A part of the console could not be loaded.";
  document.querySelector("#loading").classList.add("failed");
  document.querySelector("#loading a").onclick = (event) => {
    event.preventDefault(); // The link would lose the rest of the address.
    reload();
  };
  if (!sessionStorage.getItem(RETRIED)) setTimeout(reload, PAUSE_MS);
  sessionStorage.setItem(RETRIED, "yes");
}
