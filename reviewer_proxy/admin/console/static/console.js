// The keyboard, and a few conveniences. Every page works without it.
const all = (selector, within = document) => [...within.querySelectorAll(selector)];
const one = (selector, within = document) => within?.querySelector(selector);

const items = all("[data-item]");
let current = null;

function select(item, block) {
  if (!item) return;
  current?.classList.remove("current");
  current = item;
  item.classList.add("current");
  if (block) item.scrollIntoView({ block });
}

function move(by) {
  select(items[items.indexOf(current) + by], "nearest");
}

function press(key) {
  const selector = `[data-key="${CSS.escape(key)}"]`;
  const control = one(selector, current) ?? all(selector).find((each) => !each.closest("[data-item]"));
  if (!control) return false;
  if (control.type === "search") control.focus();
  else control.click();
  if (control.type === "radio") move(1);
  return true;
}

document.addEventListener("keydown", (event) => {
  const isTyping = event.target.matches("textarea, select, input:not([type=radio], [type=checkbox])");
  if (isTyping && event.key === "Escape") event.target.blur();
  if (isTyping || event.ctrlKey || event.metaKey || event.altKey) return;
  if (event.key === "j" || event.key === "k") move(event.key === "j" ? 1 : -1);
  else if (!event.repeat && press(event.key)) event.preventDefault();
});

for (const item of items) item.addEventListener("pointerdown", () => select(item));
const named = items.find((item) => item.id && `#${item.id}` === location.hash);
select(named ?? one("[data-start]"), "center");
if (!current) select(items[0]);

const earliestFault = () => all("[data-step]").find((step) => one(":checked", step));

function markEarliestFault() {
  const earliest = earliestFault();
  for (const step of all("[data-step]")) one("[data-earliest]", step).hidden = step !== earliest;
}
document.addEventListener("change", markEarliestFault);
markEarliestFault();

one("[data-copy-step]")?.addEventListener("click", () => {
  const box = one("[name=calls]");
  const step = earliestFault();
  if (step && !box.value.trim()) {
    // As text, since JavaScript would round a long number.
    const calls = all(".call", step).map(
      (call) => `{"name": ${JSON.stringify(call.dataset.name)}, "arguments": ${one("pre", call)?.textContent ?? "{}"}}`,
    );
    box.value = `[${calls.join(", ")}]`;
    box.rows = 8;
  }
  box.focus();
});

for (const menu of all("[data-submits]")) menu.addEventListener("change", () => menu.form.submit());

one("[data-back]")?.addEventListener("click", (event) => {
  if (history.length < 2) return;
  event.preventDefault();
  history.back();
});

for (const { dataset } of all("[data-refresh]")) setTimeout(() => location.reload(), dataset.refresh * 1000);

// The second click of a double click must not send a form again.
let sentAt = -Infinity;
document.addEventListener("submit", (event) => {
  if (event.target.method !== "post") return;
  if (event.timeStamp - sentAt < 1500) event.preventDefault();
  else sentAt = event.timeStamp;
});

// A sign-in link carries its key after the #, which no server or log ever sees.
if (one("[name=key]") && location.hash.startsWith("#rpk_")) {
  one("[name=key]").value = location.hash.slice(1);
  history.replaceState(null, "", location.pathname + location.search);
}
