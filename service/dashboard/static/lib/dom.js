// Building the page. Strings only ever become text nodes, so no name can turn into markup.

/** `h("a.button", {href, onclick}, ...children)`. False and null are left out. */
export function h(selector, ...rest) {
  const [tag, ...classes] = selector.split(".");
  const element = document.createElement(tag);
  element.classList.add(...classes);
  const attributes = rest[0]?.constructor === Object ? rest.shift() : {};
  for (const [name, value] of Object.entries(attributes)) {
    if (value === false || value == null) continue;
    if (name.startsWith("on")) element.addEventListener(name.slice(2), value);
    else if (name === "style") {
      for (const [property, setting] of Object.entries(value)) {
        element.style.setProperty(property, setting);
      }
    } else element.setAttribute(name, value === true ? "" : value);
  }
  return fill(element, rest);
}

/** Replace an element's children. */
export function fill(element, ...children) {
  element.replaceChildren();
  for (const child of children.flat(Infinity)) {
    if (child !== false && child != null) element.append(child);
  }
  return element;
}

/** As `fill`, but what has not changed stays in place, with its focus and selection. */
export function update(element, ...children) {
  const focused = element.contains(document.activeElement) && document.activeElement.dataset.key;
  mergeChildren(element, fill(element.cloneNode(), children));
  if (focused) element.querySelector(`[data-key="${CSS.escape(focused)}"]`)?.focus();
}

function mergeChildren(old, fresh) {
  const wanted = [...fresh.childNodes];
  while (old.childNodes.length > wanted.length) old.lastChild.remove();
  wanted.forEach((child, index) => {
    const present = old.childNodes[index];
    if (present?.open) child.open = true;
    if (!present) old.append(child);
    else if (present.cloneNode().isEqualNode(child.cloneNode())) mergeChildren(present, child);
    else present.replaceWith(child);
  });
}

/** Text in which `backticks` mark code, as in the API's descriptions. */
export function prose(text) {
  return (text ?? "").split("`").map((part, index) => (index % 2 ? h("code", part) : part));
}
