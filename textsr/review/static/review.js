// The review page. Text reaches the DOM only through `textContent` and `value`, so it is never parsed as markup.

const POLL_INTERVAL_MS = 500;
const MAX_UNCERTAIN_CONFIDENCE = 0.9;
const STATUS_LABELS = { open: "", edited: "Not saved", saving: "Saving…", saved: "Saved", skipped: "Skipped" };

const getElement = (id) => document.getElementById(id);
const cards = [];
let currentCard = null;
let specialCharacters = null;
let pollTimer;
let lastRequest = Promise.resolve();

function createButton(label, onClick) {
  const button = Object.assign(document.createElement("button"), { type: "button", textContent: label, tabIndex: -1 });
  button.addEventListener("click", onClick);
  return button;
}

class LineCard {
  constructor(index, line) {
    this.index = index;
    this.element = getElement("line-template").content.firstElementChild.cloneNode(true);
    this.input = this.element.querySelector("input");
    this.image = this.element.querySelector("img");
    this.uncertainWords = line.words.filter((word) => word.confidence < MAX_UNCERTAIN_CONFIDENCE).map((it) => it.text);
    this.input.value = line.text;
    this.image.src = `lines/${index}.png`;
    this.status = line.status;
    this.element.querySelector(".page").textContent = line.page;
    const wordButtons = this.uncertainWords.map((word) => createButton(word, () => this.selectWord([word])));
    this.element.querySelector(".uncertain").append(...wordButtons);
    this.element.querySelector(".save").addEventListener("click", () => this.submit(this.input.value));
    this.element.querySelector(".skip").addEventListener("click", () => this.submit(null));
    this.element.querySelector(".context").addEventListener("click", () => this.toggleContext());
    this.element.addEventListener("click", (event) => event.target.closest("button") || this.input.focus());
    this.input.addEventListener("focus", () => this.makeCurrent());
    this.input.addEventListener("input", () => (this.status = "edited"));
  }

  get status() {
    return this.element.dataset.status;
  }

  set status(status) {
    this.element.dataset.status = status;
    this.element.querySelector(".status").textContent = STATUS_LABELS[status];
  }

  get isOpen() {
    return ["open", "edited"].includes(this.status);
  }

  makeCurrent() {
    currentCard?.element.classList.remove("current");
    currentCard = this;
    this.element.classList.add("current");
  }

  focus() {
    this.input.focus({ preventScroll: true });
    this.makeCurrent();
    this.element.scrollIntoView({ block: "center" });
  }

  toggleContext() {
    const hasContext = this.element.classList.toggle("has-context");
    this.image.src = `lines/${this.index}.png${hasContext ? "?context" : ""}`;
    this.focus();
  }

  /** Select the first of `words` after the caret, or else the first in the line. */
  selectWord(words) {
    const matches = [...this.input.value.matchAll(/\S+/g)].filter((match) => words.includes(match[0]));
    const match = matches.find(({ index }) => index >= this.input.selectionEnd) ?? matches[0];
    this.input.focus();
    if (match) this.input.setSelectionRange(match.index, match.index + match[0].length);
  }

  insertText(text) {
    this.input.focus();
    this.input.setRangeText(text, this.input.selectionStart, this.input.selectionEnd, "end");
    this.status = "edited";
  }

  /** Save `text`, or skip the line if it is null. The focus moves at once, so that no keystroke is lost. */
  async submit(text) {
    this.status = "saving";
    const nextCard = cards.slice(this.index).find((card) => card.isOpen) ?? cards.find((card) => card.isOpen);
    nextCard?.focus();
    const state = await requestState(`lines/${this.index}`, { method: "POST", body: JSON.stringify({ text }) });
    if (this.status === "saving") this.status = state ? state.lines[this.index].status : "edited";
    if (!state) this.focus();
    else if (currentCard === this && !this.isOpen) cards.find((card) => card.isOpen)?.focus();
    if (state) showNotice(state);
  }
}

/** Send a request after all earlier ones, and show the state that it returns. Return null if it fails. */
function requestState(url, options) {
  return (lastRequest = lastRequest.then(async () => {
    const response = await fetch(url, options).catch(() => null);
    const state = await response?.json().catch(() => null);
    if (response?.ok && state) {
      showState(state);
      return state;
    }
    const cause = state?.error ?? "textsr review has stopped. Start it again, and open the address that it prints.";
    showError(options ? `The line is not saved. ${cause}` : cause);
    return null;
  }));
}

function showError(message) {
  Object.assign(getElement("error"), { textContent: message, hidden: !message });
}

function showState(state) {
  for (const line of state.lines.slice(cards.length)) {
    cards.push(new LineCard(cards.length, line));
    getElement("lines").append(cards.at(-1).element);
  }
  if (!specialCharacters) showSpecialCharacters(state.specialCharacters);
  const formatCount = (count, noun) => `${count.toLocaleString("en")} ${noun}${count === 1 ? "" : "s"}`;
  getElement("progress").textContent =
    `${formatCount(state.savedCount, "line")} saved · ${formatCount(state.readPageCount, "page")} read`;
  showError(state.error);
  showNotice(state);
  clearTimeout(pollTimer);
  if (state.isReading && !cards.some((card) => card.isOpen)) pollTimer = setTimeout(loadState, POLL_INTERVAL_MS);
}

function showNotice(state) {
  let notice = "No line is left to review. Pages with a label, and a workspace's held-out documents, are omitted.";
  if (state.isReading) notice = "Reading pages…";
  getElement("notice").textContent = cards.some((card) => card.isOpen) ? "" : notice;
}

function showSpecialCharacters(characters) {
  specialCharacters = characters;
  if (!characters.length) return;
  const buttons = characters.map((character, index) => {
    const button = createButton(character, () => currentCard?.insertText(character));
    button.dataset.key = index + 1;
    return button;
  });
  getElement("characters").append(Object.assign(document.createElement("kbd"), { textContent: "Ctrl" }), ...buttons);
}

async function loadState() {
  await requestState("state");
  if (!currentCard?.isOpen) cards.find((card) => card.isOpen)?.focus();
}

function getKeyAction(event, card) {
  if (event.isComposing || event.altKey || event.metaKey) return undefined;
  if (event.ctrlKey) {
    const character = specialCharacters[Number(event.code.match(/^Digit(\d)$/)?.[1]) - 1];
    return character && (() => card.insertText(character));
  }
  return {
    // A key that is held down must not accept lines that nobody has read.
    Enter: () => event.repeat || card.submit(card.input.value),
    Escape: () => event.repeat || card.submit(null),
    ArrowUp: () => cards[card.index - 1]?.focus(),
    ArrowDown: () => cards[card.index + 1]?.focus(),
    F2: () => card.toggleContext(),
    F4: () => card.selectWord(card.uncertainWords),
  }[event.key];
}

document.addEventListener("keydown", (event) => {
  const action = currentCard && getKeyAction(event, currentCard);
  if (action) {
    event.preventDefault();
    action();
  }
});
window.addEventListener("beforeunload", (event) => {
  if (cards.some((card) => ["edited", "saving"].includes(card.status))) event.preventDefault();
});
loadState();
