"""Trains on replies that are given as text: SFT on each reply, and DPO on pairs."""

import collections
import functools
import hashlib
import json
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager
from typing import Any, TypeAlias

import numpy as np
import torch

import callboard
import callboard.torch

from .._columns import PairLosses, PairScores, Texts, Tools
from .._settings import DPOArgs, DPOLossArgs, SFTArgs, TextArgs
from . import _forward
from ._dealing import Example, Update
from ._learning import Learner, Share
from ._network import Distribution, Network
from ._passes import Row, common_length
from ._scoring import score_rows
from ._transcribing import Transcript

Pair: TypeAlias = tuple[list[Row], list[Row]]
ReferenceModel: TypeAlias = Callable[[], AbstractContextManager[Network]]

# Rows that begin with these many tokens alike are tried for a prefix to share, such as a system prompt.
_FAMILY_TOKENS = 16
# A shared prefix needs an attention mask, which a shorter one than this part of the rows does not pay for.
_WORTH_SHARING = 1 / 8
# Stands in for a row of which nothing is left, as the ranks of a sharded model each need one to pass.
_BLANK = Row(np.zeros(1, np.int32), 0, np.zeros(1, np.int64), np.zeros(1, np.int32))
_PAST_THE_LIMIT = "begins past max_length or the model's limit; raise that, or shorten the prompts"


class Replies:
    """A call's records as rows for a model."""

    def __init__(self, network: Network, args: TextArgs, tools: Tools | None) -> None:
        self._network, self._args, self._tools = network, args, tools
        self._limit = min(filter(None, (args.max_length, network.max_tokens)), default=None)

    def singles(self, messages: Texts | None, prompts: Texts | None, completions: Texts | None) -> list[list[Row]]:
        """Returns each record's rows."""
        text, records = self._network.text, []
        for i in range(len(callboard.current().row_ids)):
            whole, prompt, completion, tools = (it and it[i] for it in (messages, prompts, completions, self._tools))
            if whole and not (prompt and completion):
                transcripts = text.conversation(whole, tools, self._args)
            elif prompt is not None and completion is not None:
                transcripts = text.reply(prompt, completion, tools, self._args, "completion")
            else:
                raise callboard.InvalidError("a record has neither messages, nor a prompt and its completion")
            records += self._cut(transcripts)
        families = collections.defaultdict(list)
        for row in (row for rows in records for row in rows):
            families[row.tokens[:_FAMILY_TOKENS].tobytes()].append(row)
        shared = {}
        for key, rows in families.items():
            length = _shared_by(rows) if len(rows) > 1 else 0
            shared[key] = length if length >= _WORTH_SHARING * np.mean([len(row.tokens) for row in rows]) else 0
        return [[row._replace(shared=shared[row.tokens[:_FAMILY_TOKENS].tobytes()]) for row in it] for it in records]

    def pairs(self, prompts: Texts | None, chosen: Texts, rejected: Texts) -> list[Pair]:
        """Both sides are empty if one has lost all of its reply."""
        pairs: list[Pair] = []
        for i, sides in enumerate(zip(chosen, rejected, strict=True)):
            prompt, tools = (it and it[i] for it in (prompts, self._tools))
            better, worse = self._cut(*self._network.text.pair(prompt, *sides, tools, self._args))
            shared = _shared_by(better + worse) if better and worse else None
            both = [[row._replace(shared=shared) for row in side if shared is not None] for side in (better, worse)]
            pairs.append((both[0], both[1]))
        return pairs

    def _cut(self, *sides: list[Transcript]) -> list[list[Row]]:
        limit = self._limit or 1 << 62
        callboard.metrics().mean("at_length_limit", any(len(it.tokens) > limit for side in sides for it in side))
        return [[row for each in side if (row := self._row(each, limit))] for side in sides]

    def _row(self, transcript: Transcript, limit: int) -> Row | None:
        tokens, counted = np.array(transcript.tokens, np.int32), np.array(transcript.counted, np.int64)
        if tokens.max() >= _distribution(self._network).size:
            raise callboard.InvalidError(f"{self._network.name} has fewer embeddings than its tokenizer has tokens")
        counted = counted[counted < limit]
        return Row(tokens[: counted[-1]], 0, counted - 1, tokens[counted]) if len(counted) else None

    def log_probs(self, groups: Sequence[Sequence[Row]], network: Network | None = None) -> Any:
        """Returns the sum over each group of rows."""
        network, rows = network or self._network, [row for group in groups for row in group]
        budget = self._args.micro_batch_tokens
        scores = iter(score_rows(network, rows or [_BLANK], budget, _distribution(network), _forward.log_probs))
        return np.array([sum(next(scores).sum(dtype=np.float64) for _ in group) for group in groups], np.float64)

    @functools.cached_property
    def origin(self) -> callboard.Origin:
        """Is the same for two stages that make the same tokens of a record."""
        network, args = self._network, self._args
        settings = [args.chat, args.system_prompt, args.template_args, args.max_length, network.tokenizer.chat_template]
        described = json.dumps([network.text.digest(network.text.size), *settings], sort_keys=True)
        return callboard.Origin(vocabulary=hashlib.sha256(described.encode()).hexdigest()[:16])


def _shared_by(rows: list[Row]) -> int:
    return common_length([row.tokens.tolist() for row in rows])


def _distribution(network: Network) -> Distribution:
    return Distribution(1, network.model.get_input_embeddings().weight.shape[0])


def _counted(rows: Sequence[Row]) -> int:
    return sum(len(row.read) for row in rows)


def _learn(learner: Learner, updates: list[Update], objective: Callable[[Share], dict[str, torch.Tensor]]) -> None:
    if not updates and callboard.current().step <= 1:
        raise callboard.InvalidError(f"every reply {_PAST_THE_LIMIT}")
    learner.learn(updates, objective)


def _drop_unscored(records: Sequence[Sequence[Row]]) -> None:
    for position, rows in enumerate(records):
        if not rows:
            callboard.drop(position, f"a reply {_PAST_THE_LIMIT}")


def train_sft(learner: Learner, records: list[list[Row]], args: SFTArgs) -> None:
    network = learner.network
    if closer := network.text.closer_to_add:
        # The template of a base model often ends a turn with a token at which nothing would stop sampling.
        learner.writer.end_at([*network.text.ends, *closer])

    def objective(share: Share) -> dict[str, torch.Tensor]:
        rows = [each.rows[0] for each in share.examples]
        log_probs = share.root(_forward.log_probs, network, rows, _distribution(network))
        return {"loss": -log_probs.sum() * (share.counts / share.update.loss_tokens)}

    pieces = [(owner, row) for owner, rows in enumerate(records) for row in rows or [_BLANK]]
    examples = [Example((row,), {}, 0 if row is _BLANK else len(row.read)) for _, row in pieces]
    _learn(learner, learner.plan(examples, args, [owner for owner, _ in pieces]), objective)


def sft_losses(replies: Replies, records: list[list[Row]]) -> list[float]:
    _drop_unscored(records)
    sums, counts = -replies.log_probs(records), np.array(list(map(_counted, records)))
    callboard.metrics().mean("loss", sums.sum() / max(counts.sum(), 1), counts.sum())
    return (sums / counts.clip(1)).tolist()


def score_pairs(replies: Replies, pairs: list[Pair]) -> PairScores:
    for column in PairScores._fields:
        callboard.set_origin(column, replies.origin)
    return PairScores(*_sides(replies, pairs).T.tolist())


def _sides(replies: Replies, pairs: list[Pair], network: Network | None = None) -> Any:
    return replies.log_probs([side for pair in pairs for side in pair], network).reshape(-1, 2)


def given_reference(replies: Replies, *columns: list[float] | None) -> Any:
    """Returns a stage's scores as [pairs, 2], if there are any."""
    if all(column is None for column in columns):
        return None
    for name, column in zip(PairScores._fields, columns, strict=True):
        if column is None:
            raise callboard.InvalidError(f'the column "{name}" is missing, and the other side has its own')
        if callboard.origin(name).vocabulary not in ("", replies.origin.vocabulary):
            raise callboard.InvalidError(
                f"{name} is of other tokens than this stage makes; give both stages the same chat, system_prompt, "
                "template_args and max_length, and both models one tokenizer and chat template"
            )
    return np.array(columns, np.float64).T


def _dpo(log_probs: torch.Tensor, reference: torch.Tensor, beta: float) -> dict[str, torch.Tensor]:
    """Returns each pair's loss and metrics."""
    chosen, rejected = (beta * (log_probs - reference)).unbind(1)
    margin = chosen - rejected
    loss = -torch.nn.functional.logsigmoid(margin)
    return {
        "loss": loss,
        "accuracy": margin > 0,
        "margin": margin,
        "chosen_reward": chosen,
        "rejected_reward": rejected,
    }


def train_dpo(learner: Learner, pairs: list[Pair], given: Any, reference: ReferenceModel, args: DPOArgs) -> None:
    def objective(share: Share) -> dict[str, torch.Tensor]:
        rows = [row for pair in share.examples for row in pair.rows]
        counts = [int(count) for pair in share.examples for count in pair.columns["counts"]]

        def sums(root: torch.nn.Module, network: Network) -> torch.Tensor:
            log_probs = root(_forward.log_probs, network, rows, _distribution(network))
            return torch.stack([side.sum() for side in log_probs.split(counts)]).view(-1, 2)

        if given is None:
            with torch.no_grad(), reference() as frozen:
                before = sums(frozen.root, frozen)
        else:
            scores = np.array([pair.columns["reference"] for pair in share.examples], np.float32)
            before = callboard.torch.to(scores, learner.network.device)
        results = _dpo(sums(share.root, learner.network), before, args.beta)
        return {name: each.sum() * (share.counts / share.update.loss_rows) for name, each in results.items()}

    examples = []
    for i, (chosen, rejected) in enumerate(pairs):
        columns = {"counts": np.array([_counted(chosen), _counted(rejected)])}
        columns |= {} if given is None else {"reference": given[i]}
        # The loss is a mean over pairs, so each counts as one token.
        examples.append(Example((*chosen, *rejected) or (_BLANK,), columns, int(bool(chosen))))
    _learn(learner, learner.plan(examples, args), objective)


def dpo_losses(
    replies: Replies, pairs: list[Pair], given: Any, reference: ReferenceModel, args: DPOLossArgs
) -> PairLosses:
    _drop_unscored([chosen for chosen, _ in pairs])
    if given is None:
        with reference() as frozen:
            given = _sides(replies, pairs, frozen)
    results = _dpo(torch.from_numpy(_sides(replies, pairs)), torch.from_numpy(given), args.beta)
    for name, values in results.items():
        for value, (chosen, _) in zip(values.tolist(), pairs, strict=True):
            callboard.metrics().mean(name, value, bool(chosen))
    return PairLosses(*(results[name].tolist() for name in ("loss", "margin", "accuracy")))
