// Light or dark: the system's choice, until the reader makes one.

const THEMES = ["auto", "light", "dark"];
const root = document.documentElement;
root.dataset.theme = localStorage.getItem("kernel-app-theme") ?? "auto";

export function switchThemeWith(button) {
  const label = () => (button.textContent = `Theme: ${root.dataset.theme}`);
  button.onclick = () => {
    root.dataset.theme = THEMES[(THEMES.indexOf(root.dataset.theme) + 1) % THEMES.length];
    localStorage.setItem("kernel-app-theme", root.dataset.theme);
    label();
  };
  label();
}
