// What a page shows is in its address, so that a reload, Back or a link shows the same.

// A parameter may be a list, and is left out if it is null, false or empty.
export const queryOf = (parameters) => new URLSearchParams(Object.entries(parameters).flatMap(
  ([name, values]) => [values].flat().filter((value) => value != null && value !== false && value !== "").map((value) => [name, value === true ? 1 : value])));

// Slashes and commas are left readable.
export const link = (parameters) => `#${queryOf(parameters)}`.replace(/%2F|%2C/g, decodeURIComponent);

// Browsers refuse to change the address as often as a slider moves.
const amendMs = 200;

export class View {
  #parameters = new URLSearchParams(location.hash.slice(1));
  #timer;
  #closed = false;

  // refresh asks for the page to be brought up to date.
  constructor(refresh) {
    this.refresh = refresh;
  }

  get(name) {
    return this.#parameters.get(name);
  }

  all(name) {
    return [...new Set(this.#parameters.getAll(name))];
  }

  has(name) {
    return this.#parameters.has(name);
  }

  // count is null unless the parameter is a whole number.
  count(name) {
    return /^\d{1,15}$/.test(this.get(name)) ? Number(this.get(name)) : null;
  }

  // range is null unless the parameter is two rising numbers, as in 20-40.
  range(name) {
    const [, from, to] = (/^(\d{1,17})-(\d{1,17})$/.exec(this.get(name)) ?? []).map(Number);
    return from < to ? [from, to] : null;
  }

  // matches reports whether a text has the parameter's, in any case.
  matches(name, text) {
    return text.toLowerCase().includes((this.get(name) ?? "").toLowerCase());
  }

  // link returns the address of this view, with some changes.
  link(changes) {
    return link({ ...Object.fromEntries([...this.#parameters.keys()].map((name) => [name, this.all(name)])), ...changes });
  }

  // amend is for typing and dragging, which Back does not undo one by one.
  amend(changes) {
    if (this.#closed) return;
    if (!getSelection().isCollapsed) getSelection().removeAllRanges(); // which would keep the last view from being redrawn
    this.#parameters = new URLSearchParams(this.link(changes).slice(1));
    if (!this.#timer) this.#write();
    this.refresh();
  }

  // go is a step that Back undoes.
  go(changes) {
    this.flush();
    history.pushState(null, "", this.link(changes));
    this.amend(changes);
  }

  flush() {
    if (this.#timer) history.replaceState(null, "", this.link());
  }

  #write() {
    const written = this.link();
    history.replaceState(null, "", written);
    this.#timer = setTimeout(() => {
      this.#timer = null;
      if (this.link() !== written) this.#write();
    }, amendMs);
  }

  close() {
    this.#closed = true;
    clearTimeout(this.#timer);
  }
}
