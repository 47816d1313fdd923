// A sample's texts, and its conversation turn by turn.
import { h, marked } from "./dom.js";
import { count, plural } from "./format.js";

export const isChat = (value) => Array.isArray(value) && value.length > 0 && value.every((message) => typeof message?.role === "string");

export function asText(value) {
  const short = typeof value === "string" ? value : JSON.stringify(value) ?? "";
  return typeof value === "object" && short.length > 60 ? JSON.stringify(value, null, 1) : short;
}

// A reply of nothing, or of blanks, is a common loophole, and would not be seen.
function plain(text, phrase) {
  if (text.trim() !== "") return h("div.text", marked(text, phrase));
  return h("div.text", h("em.muted", text === "" ? "empty" : `only white space: ${JSON.stringify(text)}`));
}

export const text = (value, phrase) => (isChat(value) ? conversation(value, phrase) : plain(asText(value), phrase));

const contentOf = (content) => (Array.isArray(content) ? content.map((part) => asText(part?.text ?? part)).join("") : asText(content ?? ""));

const callsOf = (message) => [message.tool_calls ?? []].flat().map((call) => ({ id: call?.id, ...(call?.function ?? call) }));

function turn(message, earlier, phrase, loss) {
  const { role, name, content, tool_call_id: answered, tool_calls: _, reasoning_content: thought, reasoning = thought, ...rest } = message;
  const calls = callsOf(message), said = contentOf(content), tool = earlier.flatMap(callsOf).findLast((call) => call.id && call.id === answered)?.name;
  const others = Object.entries(rest).filter(([, value]) => value != null && value.length !== 0);
  const part = (kind, label, value) => h(`div.${kind}`, h("div.role", label), plain(asText(value), phrase));
  return h(`div.turn.${loss?.masked ? "masked" : role === "assistant" ? "own" : ""}`, { "data-role": role },
    h("div.role", h("span", role === "tool" ? ["result of ", h("code", asText(name ?? tool ?? "a tool"))] : [role, name && [" ", h("code", asText(name))]]), loss && h("span.loss", loss.words)),
    reasoning && part("reasoning", "reasoning", reasoning),
    (said !== "" || calls.length === 0) && plain(said, phrase),
    calls.map((call) => part("call", ["calls ", h("code", asText(call.name ?? "a tool"))], call.arguments ?? "")),
    others.map(([key, value]) => part("other", key, value)));
}

// conversation shows the messages from one on. losses says for each of those whether it was trained on, if that is known.
export function conversation(messages, phrase, from = 0, losses = []) {
  return h("div.conversation", messages.slice(from).map((message, at) => turn(message, messages.slice(0, from + at), phrase, losses[at])));
}

// A sequence counts the tokens that the model wrote, then masked ones, and so on in turn.
const written = (sequences) => sequences.flatMap((runs) => runs.filter((tokens, at) => at % 2 === 0 && tokens > 0));

const sum = (numbers) => numbers.reduce((a, b) => a + b, 0);

const verb = (row) => (row.evaluation ? "sampled" : "trained");

// lossesOf matches the mask's stretches with the replies only if they are as many, in one sequence. Else a reply may be the agent's own words.
export function lossesOf(row, from) {
  const { sequences, masked } = row._sample ?? {}, messages = row.messages.slice(from);
  if (!sequences) return [];
  const stretches = written(sequences), certain = sequences.length === 1 && stretches.length === messages.filter(({ role }) => role === "assistant").length;
  return messages.map(({ role }) => {
    if (masked || role !== "assistant") return { masked: true, words: "masked" };
    return certain && { words: `${plural(stretches.shift(), "token")} ${verb(row)}` };
  });
}

// maskStrip draws a row's loss mask from its first token to its last.
export function maskStrip(row) {
  const { sequences, masked } = row._sample ?? {};
  if (masked) return h("div.mask.warn-text", "All of it is masked, since it was cut off.");
  const own = sum(written(sequences ?? [])), hidden = sum(sequences?.flat() ?? []) - own;
  if (hidden === 0 && !(sequences?.length > 1)) return null;
  return h("div.mask",
    h("div.strip", sequences.map((runs) => h("span", { style: { flex: sum(runs) } }, runs.map((tokens, at) => h(at % 2 ? "i" : "i.own", { style: { flex: tokens } }))))),
    h("span.muted", `${plural(own, "token")} ${verb(row)}, ${count(hidden)} masked`, sequences.length > 1 && `, in ${plural(sequences.length, "sequence")}`));
}
