// Names and captions go into the page only through textContent.

const STATES = { ok: "live", lost: "offline", starting: "connecting" };
const photo = document.querySelector("#photo");
const cards = new Map();

// fetch refuses a relative address on a page that was opened as user:token@host.
const address = (path) => new URL(path, location.origin + location.pathname);
const percent = (confidence) => `${Math.round(100 * confidence)}% confidence`;

function write(card, selector, text) {
  const element = card.querySelector(selector);
  if (element.textContent !== text) element.textContent = text; // or a screen reader repeats it
}

function when(clock) {
  const date = new Date(clock);
  const today = date.toDateString() === new Date().toDateString();
  return today ? date.toLocaleTimeString() : date.toLocaleString([], { dateStyle: "short", timeStyle: "short" });
}

function change(event) {
  const [item, time, text] = ["li", "time", "span"].map((tag) => document.createElement(tag));
  time.dateTime = event.clock;
  time.textContent = when(event.clock);
  text.textContent = (event.unsure ? "unsure: " : "") + event.caption;
  item.append(time, text);
  return item;
}

function addCard(id) {
  const card = document.querySelector("#camera").content.firstElementChild.cloneNode(true);
  card.querySelector("img").onload = ({ target }) => (target.hidden = false);
  photo.before(card);
  cards.set(id, card);
  return card;
}

function showCamera({ id, name, picture, events }) {
  const card = cards.get(id) ?? addCard(id);
  const [now, ...earlier] = events;
  const state = (card.dataset.state = now?.state ?? "starting");
  write(card, "h2", name);
  write(card, ".state", STATES[state] ?? state);
  write(card, ".caption", now?.caption ?? "");
  const details = now ? [`Since ${when(now.clock)}`, now.confidence && percent(now.confidence), now.cause] : [];
  write(card, ".detail", details.filter(Boolean).join(" · "));
  const version = `${now?.clock} ${new Date().toDateString()}`;
  if (card.dataset.version !== version) card.querySelector(".changes").replaceChildren(...earlier.map(change));
  card.dataset.version = version;

  const image = card.querySelector("img");
  const source = address(`cameras/${id}.jpg?picture=${picture}`).href;
  image.alt = `The latest picture from ${name}`;
  if (picture && image.complete && image.src !== source) image.src = source;
}

async function refresh() {
  try {
    const reply = await fetch(address("cameras"), { signal: AbortSignal.timeout(10000) });
    const { model, cameras } = await reply.json();
    for (const [id, card] of cards) {
      if (!cameras.some((camera) => camera.id === id)) {
        card.remove();
        cards.delete(id);
      }
    }
    cameras.forEach(showCamera);
    document.querySelector("#no-cameras").hidden = cameras.length > 0;
    write(document, "#server", `Model: ${model}`);
    document.body.classList.remove("offline");
  } catch {
    write(document, "#server", "The server does not answer. Trying again…");
    document.body.classList.add("offline");
  }
}

let latest = null;

async function caption(file) {
  if (!file) return;
  latest = file;
  const image = photo.querySelector("img");
  URL.revokeObjectURL(image.src);
  image.onload = image.onerror = ({ type }) => (image.hidden = type === "error"); // browsers show fewer formats
  image.src = URL.createObjectURL(file);
  showPhoto(file, { caption: "…" });
  const result = await fetch(address("caption"), { method: "POST", body: file })
    .then((reply) => reply.json())
    .catch(() => ({ error: "the server does not answer" }));
  if (file === latest) showPhoto(file, result);
}

function showPhoto(file, { caption, confidence, unsure, error }) {
  photo.classList.toggle("failed", Boolean(error));
  photo.querySelector(".state").hidden = !unsure;
  write(photo, ".state", "unsure");
  write(photo, ".caption", error ?? caption);
  write(photo, ".detail", confidence === undefined ? file.name : `${file.name} · ${percent(confidence)}`);
}

photo.querySelector("input").onchange = ({ target }) => {
  caption(target.files[0]);
  target.value = ""; // so that the same file can be chosen again
};
document.onpaste = (event) => caption(event.clipboardData.files[0]);
document.ondragover = document.ondragleave = document.ondrop = (event) => {
  event.preventDefault();
  document.body.classList.toggle("dragging", event.type === "dragover");
  if (event.type === "drop") caption(event.dataTransfer.files[0]);
};

for (;;) {
  if (!document.hidden) await refresh();
  await new Promise((resume) => setTimeout(resume, 1000));
}
