// Making elements. Text is always set as text, never as markup.

/**
 * @template {keyof HTMLElementTagNameMap} Tag
 * @param {Tag} tag
 * @param {Partial<HTMLElementTagNameMap[Tag]>} properties
 * @param {(Node | string)[]} children
 * @returns {HTMLElementTagNameMap[Tag]}
 */
export function make(tag, properties = {}, children = []) {
  const element = document.createElement(tag);
  Object.assign(element, properties);
  element.append(...children);
  return element;
}

/**
 * @template {HTMLElement} Kind
 * @param {string} id
 * @param {new () => Kind} kind
 */
export function find(id, kind) {
  const element = document.getElementById(id);
  if (element instanceof kind) return element;
  throw new Error(`the page has no #${id}`);
}

/** @param {string} id */
export const box = (id) => find(id, HTMLElement);

/** @returns {unknown} */
export const pageData = () => JSON.parse(box("data").textContent);

/** @param {HTMLElement} parent @param {string} text */
export function note(parent, text) {
  parent.replaceChildren(make("p", { className: "notes" }, [text]));
}

/** @param {[name: string, color: string][]} entries */
export function legendItems(entries) {
  return entries.map(([name, color]) => {
    const swatch = make("span", { className: "swatch" });
    swatch.style.background = `var(--${color})`;
    return make("span", {}, [swatch, name]);
  });
}

/** @param {MouseEvent} event @param {string} text */
export function showTip(event, text) {
  const tip = Object.assign(box("tip"), { textContent: text, hidden: !text });
  tip.style.left = `${Math.max(0, Math.min(event.clientX + 14, innerWidth - tip.offsetWidth - 8))}px`;
  tip.style.top = `${Math.min(event.clientY + 14, innerHeight - tip.offsetHeight - 8)}px`;
}

export const hideTip = () => Object.assign(box("tip"), { hidden: true });

/** @param {HTMLElement | SVGElement} element @param {(event: PointerEvent) => string} text */
export function withTip(element, text) {
  for (const kind of ["pointermove", "pointerdown"]) {
    element.addEventListener(
      kind,
      (event) => event instanceof PointerEvent && showTip(event, text(event)),
    );
  }
  element.addEventListener("pointerleave", (event) => {
    // Lifting a finger fires `pointerleave`, and only then can the tip be read.
    if (event instanceof PointerEvent && event.pointerType === "mouse") hideTip();
  });
}

/** Draws now, and again when the width changes.
 * @param {HTMLElement} element @param {() => void} draw */
export function keepDrawn(element, draw) {
  let width = element.clientWidth;
  new ResizeObserver(() => {
    if (element.clientWidth === width) return;
    width = element.clientWidth;
    requestAnimationFrame(draw);
  }).observe(element);
  draw();
}

const prefersDark = matchMedia("(prefers-color-scheme: dark)");
prefersDark.addEventListener("change", () => dispatchEvent(new Event("theme")));
for (const kind of ["scroll", "pointerdown"]) addEventListener(kind, hideTip, { capture: true });
box("theme").addEventListener("click", () => {
  const style = document.documentElement.style;
  const isDark = style.colorScheme ? style.colorScheme === "dark" : prefersDark.matches;
  style.colorScheme = isDark ? "light" : "dark";
  dispatchEvent(new Event("theme"));
});
