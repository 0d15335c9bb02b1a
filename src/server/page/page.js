const ui = Object.fromEntries([...document.querySelectorAll("[id]")].map((node) => [node.id, node]));
let messages = [], answering = null;

async function call(path, options = {}) {
  const response = await fetch(path, { ...options, headers: { Authorization: `Bearer ${ui.key.value}` } });
  if (response.status === 401) ui.key.hidden = false;
  if (!response.ok) throw new Error((await response.json()).error.message);
  return response;
}

async function* events(response) {
  const reader = response.body.pipeThrough(new TextDecoderStream()).getReader();
  for (let rest = "", read; !(read = await reader.read()).done; ) {
    const lines = (rest + read.value).split("\n");
    rest = lines.pop();
    for (const line of lines.filter((each) => each.startsWith("data: {"))) yield JSON.parse(line.slice(6));
  }
}

async function showServer() {
  try {
    const { models } = await (await call("info")).json();
    const names = models.filter((each) => !each.capabilities.length || each.capabilities.includes("completion"));
    if (!ui.model.length) ui.model.append(...names.map((each) => new Option(each.model)));
    const { state, progress, error, devices, context } = models.find((each) => each.model === ui.model.value) ?? models[0];
    const texts = { loading: `Loading, ${Math.round(progress * 100)}%`, ready: `${devices[0]?.name}, ${context} tokens of context` };
    ui.status.textContent = error ?? texts[state] ?? "Loads on demand";
    if (state === "loading") setTimeout(showServer, 300);
  } catch (error) {
    ui.status.textContent = error.message;
  }
}

function speeds({ prompt_n, cache_n, prompt_per_second, predicted_n, predicted_per_second }) {
  const cached = cache_n ? ` (${cache_n} cached)` : "";
  return `Prompt: ${prompt_n + cache_n} tokens${cached}, ${prompt_per_second.toFixed(0)} tokens/s · ` +
         `Answer: ${predicted_n} tokens, ${predicted_per_second.toFixed(1)} tokens/s`;
}

// Shows a message that grows, at most once a frame, and keeps its end in view unless the reader has scrolled away.
function answerView(message) {
  const thought = element("div"), body = element("div"), footer = element("footer", ["…"]);
  const folded = element("details", [element("summary", ["Reasoning"]), thought], { hidden: true });
  ui.chat.append(element("article", [folded, body, footer], { className: "assistant" }));
  let frame = 0;
  const draw = () => {
    const follows = ui.chat.scrollHeight - ui.chat.scrollTop - ui.chat.clientHeight < 60;
    folded.hidden = !message.reasoning_content;
    thought.textContent = message.reasoning_content;
    body.replaceChildren(markdown(message.content));
    if (follows) ui.chat.scrollTop = ui.chat.scrollHeight;
    frame = 0;
  };
  return { footer, draw, drawSoon: () => (frame ||= requestAnimationFrame(draw)) };
}

function setAnswering(controller) {
  answering = controller;
  ui.send.hidden = Boolean(controller);
  ui.stop.hidden = !controller;
}

async function send(content) {
  const history = messages, question = { role: "user", content };
  const answer = { role: "assistant", content: "", reasoning_content: "" };
  ui.chat.append(element("article", [content], { className: "user" }));
  const view = answerView(answer);
  ui.chat.scrollTop = ui.chat.scrollHeight;
  setAnswering(new AbortController());
  try {
    const body = JSON.stringify({ model: ui.model.value, messages: [...history, question], stream: true });
    for await (const chunk of events(await call("v1/chat/completions", { method: "POST", body, signal: answering.signal }))) {
      if (chunk.error) throw new Error(chunk.error.message);
      const { delta, finish_reason } = chunk.choices[0];
      answer.content += delta.content ?? "";
      answer.reasoning_content += delta.reasoning_content ?? "";
      if (chunk.timings) view.footer.textContent = speeds(chunk.timings) + (finish_reason === "length" ? " · Cut off" : "");
      view.drawSoon();
    }
  } catch (error) {
    const stopped = error.name === "AbortError";
    view.footer.textContent = stopped ? "Stopped" : error.message;
    view.footer.classList.toggle("fault", !stopped);
  }
  // A message that got no answer is offered again.
  if (answer.content) history.push(question, answer);
  else if (history === messages) ui.text.value ||= content;
  view.draw();
  setAnswering(null);
  ui.text.focus();
  showServer();
}

ui.form.onsubmit = (event) => {
  event.preventDefault();
  const content = ui.text.value.trim();
  if (!content || answering) return;
  ui.text.value = "";
  send(content);
};
ui.text.onkeydown = (event) => {
  if (event.key !== "Enter" || event.shiftKey || event.isComposing) return;
  event.preventDefault();
  ui.form.requestSubmit();
};
ui.stop.onclick = () => answering?.abort();
ui.clear.onclick = () => {
  messages = [];
  answering?.abort();
  ui.chat.replaceChildren();
};
ui.key.onchange = ui.model.onchange = showServer;
showServer();
