// A group of samples side by side, below what they share.
import { fold, h, pill } from "./dom.js";
import { count, naturally, number, plural } from "./format.js";
import { asText, conversation, isChat, lossesOf, maskStrip, text } from "./turns.js";

const isScore = (value) => typeof value === "number" || typeof value === "boolean" || ["NaN", "+Inf", "-Inf"].includes(value);

const place = (name) => [/^(prompt|reward)$/, /^(response|completion|advantage(\/mean)?)$/, /./s].findIndex((pattern) => pattern.test(name));

export const inOrder = (names) => [...new Set(names)].sort((a, b) => place(a) - place(b) || naturally(a, b));

const columnsOf = (rows) => inOrder(rows.flatMap(Object.keys)).filter((name) => !["step", "evaluation", "_sample"].includes(name));

export const scoresOf = (rows) => columnsOf(rows).filter((name) => rows.every((row) => row[name] == null || isScore(row[name])));

// These are a row's own, even where all rows have the same.
const isOutput = (name) => /^(response|completion|messages|chosen|rejected|action)$/.test(name);

const same = (a, b) => JSON.stringify(a) === JSON.stringify(b);

// The first release noted no groups.
export const groupsOf = (rows) => [...Map.groupBy(rows, (row) => row._sample?.group ?? asText(row.prompt ?? row)).values()];

// byScore orders rows by a score, with those that lack it last.
export function byScore(name, rising) {
  const rank = (row) => (isScore(row[name]) && Number.isFinite(Number(row[name])) ? (rising ? 1 : -1) * row[name] : Number.MAX_VALUE);
  return (a, b) => Math.sign(rank(a) - rank(b));
}

// A record's id or answer may be a number too, and must not be rounded. One with more digits than anybody types has been computed.
function scoreText(name, value) {
  if (typeof value !== "number") return String(value ?? "none");
  return Number.isInteger(value) || (place(name) > 1 && Number(value.toPrecision(12)) === value) ? String(value) : number(value);
}

export function scoreList(row, names, sortedBy) {
  return h("div.scores", names.filter((name) => name in row).map((name) => {
    const value = row[name], signed = name.startsWith("advantage") && Number.isFinite(value) && value !== 0;
    return h(`span.score.${name === sortedBy ? "sorted" : ""}`, { "data-score": name, title: String(value) },
      h("span.muted", name === "response_tokens/length" ? "tokens" : name), " ", h(`${place(name) < 2 ? "strong" : "span"}.${signed ? (value > 0 ? "good-text" : "bad-text") : ""}`, signed && value > 0 && "+", scoreText(name, value)));
  }));
}

// leadOf returns the turns before the model's first, as far as all rows have them.
function leadOf(rows) {
  const [{ messages, prompt }] = rows;
  if (!rows.every((row) => isChat(row.messages))) return [];
  const given = isChat(prompt) && same(prompt, messages.slice(0, prompt.length)) ? prompt.length - 1 : 0;
  const end = messages.findIndex((message, at) => (message.role === "assistant" && at >= given) || rows.some((row) => !same(row.messages[at], message)));
  return end < 0 ? messages : messages.slice(0, end);
}

// Layout divides the columns of some rows of one prompt. phrase is marked in their texts.
export class Layout {
  constructor(rows, phrase) {
    const scores = scoresOf(rows), texts = columnsOf(rows).filter((name) => !scores.includes(name)), [first] = rows, lead = leadOf(rows);
    const repeatsLead = (name) => name === "prompt" && lead.length > 0 && (same(first.prompt, lead) || lead.some(({ content }) => content === first.prompt));
    const shared = texts.filter((name) => !isOutput(name) && rows.every((row) => same(row[name], first[name])));
    Object.assign(this, { rows, phrase, lead, shared: shared.filter((name) => !repeatsLead(name)), own: texts.filter((name) => !shared.includes(name)) });
    const kind = (name) => (place(name) < 2 ? "main" : rows.length > 1 && rows.every((row) => row[name] === first[name]) ? "shared" : "minor");
    this.scores = { main: [], shared: [], minor: [], ...Object.groupBy(scores, kind) };
  }

  field(row, name) {
    return h("div.field", { "data-column": name }, h("div.role", name), text(row[name], this.phrase));
  }

  folded(row, name, key) {
    const holdsPhrase = this.phrase && asText(row[name]).toLowerCase().includes(this.phrase.toLowerCase());
    return holdsPhrase ? this.field(row, name) : fold(`${key} ${name}`, name, text(row[name], this.phrase));
  }

  // head is what the rows share.
  head() {
    const [first] = this.rows, isLongStructure = (name) => typeof first[name] === "object" && !isChat(first[name]) && asText(first[name]).length > 200;
    return h("div.shared", this.lead.length > 0 && conversation(this.lead, this.phrase),
      this.shared.map((name) => (isLongStructure(name) ? this.folded(first, name, first._sample?.group) : this.field(first, name))),
      this.scores.shared.length > 0 && h("div.field", h("div.role", "in each row"), scoreList(first, this.scores.shared)));
  }

  sample(row, { sortedBy, pointed, title } = {}) {
    const { why = [], shortened, group } = row._sample ?? {}, talks = isChat(row.messages), key = `${row.step} ${group} ${this.rows.indexOf(row)}`;
    const isShown = (name) => talks && (name === "messages" || row.messages.some(({ content }) => content === row[name] && name === "response"));
    const others = this.own.filter((name) => row[name] != null && !isShown(name));
    // A conversation has these among its turns.
    const told = (name) => talks && /^(response|action|observation)$/.test(name);
    return h(`article.sample.${pointed ? "pointed" : ""}`,
      title, scoreList(row, this.scores.main, sortedBy),
      talks && conversation(row.messages, this.phrase, this.lead.length, lossesOf(row, this.lead.length)),
      others.map((name) => (told(name) ? this.folded(row, name, key) : this.field(row, name))),
      maskStrip(row), scoreList(row, this.scores.minor, sortedBy),
      h("div.pills", [why].flat().map((reason) => (reason === "random" ? pill("picked at random") : pill(asText(reason), "busy"))), shortened && pill("shortened at […]")));
  }

  // grid makes its columns as wide as the rows' texts need.
  grid(samples) {
    const longest = Math.max(...this.rows.map((row) => this.own.reduce((size, name) => size + asText(row[name]).length, 0)));
    return h(`div.side-by-side.${longest > 600 ? "wide" : longest > 60 ? "medium" : ""}`, samples);
  }
}

export function groupCard(rows, { phrase, sortedBy, pointed, follow }) {
  const layout = new Layout(rows, phrase), size = rows[0]._sample?.size ?? rows.length, rewards = rows.map((row) => row.reward).filter(Number.isFinite);
  const facts = size > 1 && [
    rows.length < size ? `${count(rows.length)} of its ${plural(size, "row")}` : plural(size, "row"),
    rewards.length > 1 && (new Set(rewards).size > 1 ? `, mean reward ${number(rewards.reduce((a, b) => a + b) / rewards.length)}` : ", all with the same reward"),
  ];
  return h(`section.card.group.${rows.length === 1 ? "single" : ""}`,
    h("div.about", layout.head(), h("div.facts", facts && h("span.muted", facts), follow && h("a", { href: follow }, "Follow this prompt"))),
    layout.grid(rows.map((row) => layout.sample(row, { sortedBy, pointed: row === pointed }))));
}
