// Light or dark: as the system has it, until the user chooses.

const KEY = "box-console-theme";
const system = matchMedia("(prefers-color-scheme: dark)");

// Fires "change".
export const theme = new EventTarget();

export function toggleTheme() {
  const wanted = current() === "dark" ? "light" : "dark";
  if (wanted === ofSystem()) localStorage.removeItem(KEY);
  else localStorage.setItem(KEY, wanted);
  apply();
}

const ofSystem = () => (system.matches ? "dark" : "light");
export const current = () => localStorage.getItem(KEY) ?? ofSystem();

function apply() {
  document.documentElement.style.colorScheme = current();
  theme.dispatchEvent(new Event("change"));
}

system.addEventListener("change", apply);
apply();
