// Inputs that stand for a parameter of the view. Each takes the other parameters that a change resets.
import { h } from "./dom.js";

export function filterBox(view, name, placeholder, reset = {}) {
  const oninput = (event) => view.amend({ ...reset, [name]: event.target.value });
  return h("input", { type: "search", placeholder, "aria-label": placeholder, value: view.get(name), oninput });
}

// choice is a row of buttons, of which one is pressed. Options are [value, label], and the default's value is null.
export function choice(view, name, options, reset = {}) {
  const buttons = options.map(([value, label]) => h("button", {
    "aria-pressed": String(value === view.get(name)),
    onclick(event) {
      for (const button of buttons) button.setAttribute("aria-pressed", button === event.currentTarget);
      view.go({ ...reset, [name]: value });
    },
  }, label));
  return h("span.choice", buttons);
}

// offer gives a select its options, which are [value, label]. One that is open would close if they were replaced.
export function offer(select, options, chosen) {
  if (select.options.length !== options.length || options.some(([value, label], at) => select.options[at].value !== value || select.options[at].textContent !== label)) {
    select.replaceChildren(...options.map(([value, label]) => h("option", { value }, label)));
  }
  if (select.value !== chosen) select.value = chosen;
}
