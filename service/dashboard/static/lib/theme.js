// Light and dark. The system's choice holds until the user makes one.

const THEME_KEY = "npuforge.theme";
const systemIsDark = matchMedia("(prefers-color-scheme: dark)");

export function setUpTheme(button) {
  const current = () =>
    localStorage.getItem(THEME_KEY) ?? (systemIsDark.matches ? "dark" : "light");
  const other = () => (current() === "dark" ? "light" : "dark");
  const apply = () => {
    document.documentElement.dataset.theme = current();
    button.textContent = other() === "dark" ? "Dark theme" : "Light theme";
    dispatchEvent(new Event("themechange"));
  };
  button.addEventListener("click", () => {
    localStorage.setItem(THEME_KEY, other());
    apply();
  });
  systemIsDark.addEventListener("change", apply);
  apply();
}

/** A function from the name of a colour in theme.css to its present value, for canvases. */
export function palette() {
  const known = new Map();
  return (name) => {
    if (!known.has(name)) {
      // Only an element resolves light-dark().
      const probe = document.body.appendChild(document.createElement("span"));
      probe.style.color = `var(--${name})`;
      known.set(name, getComputedStyle(probe).color);
      probe.remove();
    }
    return known.get(name);
  };
}
