// Builds elements. Strings only ever become text, so no name or message can turn into markup.

export const byId = (id) => document.getElementById(id);

/** Properties with a hyphen, and `role`, are attributes. Children that are null or false are left out. */
export function element(tag, properties = {}, ...children) {
  const made = document.createElement(tag);
  for (const [name, value] of Object.entries(properties)) {
    if (name.includes("-") || name === "role") made.setAttribute(name, value);
    else made[name] = value;
  }
  fill(made, ...children);
  return made;
}

export function fill(parent, ...children) {
  parent.replaceChildren(...children.flat().filter((child) => child || child === 0));
}

export const button = (label, onclick, properties = {}) => element("button", { onclick, ...properties }, label);
export const tag = (label, tone = "") => element("span", { className: `tag ${tone}` }, label);
export const spinner = () => element("span", { className: "spinner" });

/** Cover a view with an empty, loading or error state. Null uncovers it. */
export function showNotice(host, notice) {
  host.hidden = !notice;
  const { title, text, action, busy, alarm } = notice ?? {};
  // Making the same notice again would restart its spinner, and take the focus from its button.
  const shown = JSON.stringify([title, text, action?.className, action?.disabled]);
  if (shown === host.shown) return;
  host.shown = shown;
  host.setAttribute("role", alarm ? "alert" : "status");
  fill(
    host,
    busy && spinner(),
    alarm && element("span", { className: "alarm", "aria-hidden": true }, "!"),
    element("h2", {}, title),
    text && element("p", {}, text),
    action,
  );
}

/** A short status over a photo. Null hides it. With `cancel`, it has a button for that. */
export function showPill(host, text, busy = false, cancel = null) {
  host.hidden = !text;
  if (text && host.shown !== text) fill(host, busy && spinner(), text, cancel && button("Cancel", cancel));
  host.shown = text;
}

export function toast(message, tone = "") {
  const shown = element("p", { className: `toast ${tone}`, onclick: () => shown.remove() }, message);
  const host = byId("toasts");
  host.append(shown);
  if (host.children.length > 4) host.querySelector(".toast:not(:has(button))").remove();
  setTimeout(() => shown.remove(), tone ? 10000 : 4000);
}

/** Wrap a handler so that its failure is told to the user. */
export const telling =
  (handler) =>
  async (...given) => {
    try {
      return await handler(...given);
    } catch (error) {
      toast(error.message, "bad");
    }
  };

export function counted(count, noun) {
  return `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
}

export function megabytes(bytes) {
  return `${(bytes / 1e6).toFixed(bytes < 1e7 ? 1 : 0)} MB`;
}

export const clamp = (value, least, most) => Math.min(Math.max(value, least), most);
