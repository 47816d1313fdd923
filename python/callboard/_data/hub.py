"""Finds and downloads the files of a data set on Hugging Face's hub.

The package datasets says which files make up a subset's splits. That is kept beside the hub's cache for each commit,
so that a reader that starts again needs neither the package nor the hub.
"""

import contextlib
import dataclasses
import errno
import functools
import hashlib
import json
import os
import re
import socket
import tempfile
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from pathlib import Path
from typing import Any
from urllib.parse import quote, urlsplit

from .._actor_pb2 import Failure
from .._errors import InvalidError, WorkerError, causes, hint, install_advice, is_passing

_COMMIT = re.compile(r"[0-9a-f]{40}")
_TIMEOUT_SECONDS, _DOWNLOADS = 20, 8
# The reader knows these files. It needs none of these settings, and any other leaves the reading to datasets.
_READABLE = re.compile(r".*\.(parquet|arrow|(jsonl?|ndjson|csv|tsv)(\.gz|\.zst)?)")
_PLAIN_SETTINGS = {"name", "version", "description", "data_dir", "data_files", "features"}


class _Refusal(WorkerError):
    """It is shown without a traceback, which would be of others' code and could hold an address with a secret."""


def _where() -> str:
    from huggingface_hub import constants

    return f"the hub at {urlsplit(constants.ENDPOINT).hostname}"


def _why_away(error: BaseException) -> str:
    """Says why the hub has not answered, or nothing if it has."""
    if any(type(cause).__name__ == "OfflineModeIsEnabled" for cause in causes(error)):
        return "HF_HUB_OFFLINE is set" if os.environ.get("HF_HUB_OFFLINE") else f"{_where()} does not answer"
    modules = {kind.__module__.partition(".")[0] for kind in type(error).__mro__}
    unanswered = isinstance(error, ConnectionError) or ("httpx" in modules and not hasattr(error, "response"))
    if unanswered or any(map(is_passing, causes(error))):
        return f"{_where()} does not answer ({type([*causes(error)][-1]).__name__})"
    return ""


def _explain(error: Exception, revision: str) -> _Refusal:
    from huggingface_hub import get_token

    host, token = socket.gethostname(), get_token()
    kinds = {kind.__name__ for cause in causes(error) for kind in type(cause).__mro__}
    log_in = f"set HF_TOKEN for the worker on {host}, or run `hf auth login` there"
    code = Failure.CODE_INVALID
    if isinstance(error, InvalidError):
        text = str(error)
    elif "GatedRepoError" in kinds or "is a gated dataset" in str(error):
        text = "it is gated; accept its terms on its page, " + (
            "with the account of this token" if token else f"and {log_in}"
        )
    elif "RevisionNotFoundError" in kinds:
        text = f'it has no branch, tag or commit "{revision}"'
    elif "RepositoryNotFoundError" in kinds:
        text = f"{_where()} has no such data set, or it is private; check the name, " + (
            "and that the token may read it" if token else f"or {log_in}"
        )
    elif away := _why_away(error):
        code = Failure.CODE_UNAVAILABLE
        text = (
            f"{away}, and the cache on {host} does not have it; "
            "run `callboard-head check` once where the hub can be reached, with the same HF_HOME"
        )
    else:
        if getattr(error, "errno", 0) in (errno.ENOSPC, errno.EDQUOT):
            code = Failure.CODE_EXHAUSTED
        text = ": ".join(f"{type(cause).__name__}: {cause}" for cause in [*causes(error)][:2])
    text = re.sub(r"(?<=://)[^/\s@]*@", "", text)
    return _Refusal(code, text.replace(token, "...") if token else text)


def _explained(function: Callable[..., Any]) -> Callable[..., Any]:
    @functools.wraps(function)
    def call(**arguments: Any) -> Any:
        # datasets would report each use to a host other than HF_ENDPOINT.
        os.environ.setdefault("HF_UPDATE_DOWNLOAD_COUNTS", "0")
        os.environ.setdefault("HF_HUB_DISABLE_PROGRESS_BARS", "1")
        try:
            return function(**arguments)
        except ModuleNotFoundError as error:
            raise InvalidError(f"data on the hub needs datasets ({error}); {install_advice('datasets')}") from None
        except Exception as error:
            raise _explain(error, arguments.get("revision") or arguments["commit"]) from None

    return call


def _note(repository: str, name: str) -> Path:
    from huggingface_hub import constants

    return Path(constants.HF_ASSETS_CACHE, "callboard", repository.replace("/", "--"), name)


def _write(note: Path, text: str) -> None:
    with contextlib.suppress(OSError):  # a cache may be read-only
        note.parent.mkdir(parents=True, exist_ok=True)
        with tempfile.TemporaryDirectory(dir=note.parent) as folder:
            Path(folder, "note").write_text(text)
            os.replace(Path(folder, "note"), note)


@_explained
def resolve(repository: str, revision: str) -> dict[str, str]:
    """Returns a revision's commit. Without the hub, that is the one which it was last seen to have."""
    from huggingface_hub import HfApi, constants

    if _COMMIT.fullmatch(revision):
        return {"commit": revision}
    note = _note(repository, "ref-" + quote(revision, safe=""))
    try:
        commit = str(HfApi().dataset_info(repository, revision=revision, expand=["sha"], timeout=_TIMEOUT_SECONDS).sha)
    except Exception as error:
        theirs = Path(constants.HF_HUB_CACHE, "datasets--" + repository.replace("/", "--"), "refs", revision)
        seen = next((ref.read_text().strip() for ref in (note, theirs) if ref.is_file()), "")
        if not seen or not _why_away(error):
            raise
        constants.HF_HUB_OFFLINE = True  # or each further request would be tried for long
        return {"commit": seen, "away": _why_away(error)}
    _write(note, commit)
    return {"commit": commit}


@_explained
def list_files(repository: str, commit: str, files: str, subset: str) -> Any:
    """Returns the subset's name, and each split's files: by their names in the repository, or else on this machine."""
    note = _note(repository, f"{commit}-{hashlib.sha256(json.dumps([files, subset]).encode()).hexdigest()[:16]}.json")
    with contextlib.suppress(OSError, ValueError):
        listed = json.loads(note.read_text())
        if all(os.path.exists(name) for names in listed["splits"].values() for name in names if os.path.isabs(name)):
            return listed
    if files and (named := _match(repository, commit, files)):
        listed = {"splits": {"": named}}
    else:
        listed = _list_splits(repository, commit, files, subset)
    _write(note, json.dumps(listed))
    return listed


def _match(repository: str, commit: str, pattern: str) -> list[str]:
    """Returns nothing for a folder."""
    from fsspec.utils import glob_translate
    from huggingface_hub import HfApi, try_to_load_from_cache

    if isinstance(try_to_load_from_cache(repository, pattern, revision=commit, repo_type="dataset"), str):
        return [pattern]
    names = sorted(HfApi().list_repo_files(repository, revision=commit, repo_type="dataset"))
    if pattern in names:
        return [pattern]
    if any(name.startswith(pattern + "/") for name in names):
        return []
    visible = [name for name in names if "/." not in "/" + name]
    if matches := list(filter(re.compile(glob_translate(pattern)).match, visible)):
        return matches
    raise InvalidError(f"no file matches; {hint(pattern, filter(_READABLE.fullmatch, visible))}")


def _list_splits(repository: str, commit: str, folder: str, subset: str) -> dict[str, Any]:
    import datasets

    # Without the prefix, which older releases do not know, a folder of that name would be taken for it.
    name = f"hf://datasets/{repository}" if os.path.exists(repository) else repository
    where: dict[str, Any] = {"revision": commit, "data_dir": folder or None}
    if folder and subset:
        raise InvalidError("a folder and a subset both choose the files; keep one")
    try:
        builder = datasets.load_dataset_builder(name, subset or None, **where)
    except ValueError as error:
        if "Couldn't find cache" in str(error) or "configurations in the cache" in str(error):
            _reach(repository, commit)
        subsets = datasets.get_dataset_config_names(name, **where)
        if subset in subsets or (not subset and len(subsets) == 1):
            raise
        if subset:
            raise InvalidError(f'it has no subset "{subset}"; {hint(subset, subsets)}') from None
        raise InvalidError(f"it has several subsets, so add `subset: NAME`; {hint('', subsets)}") from None
    except RuntimeError as error:
        if "scripts are no longer supported" not in str(error):
            raise
        raise InvalidError(
            "it is made by a script, which is not run; "
            f"try the hub's copy, hf://datasets/{repository}@refs/convert/parquet/SUBSET"
        ) from None
    # After any failure, datasets falls back on the newest commit in its cache.
    if type(builder).__name__ == "Cache":
        if not subset and builder.config.name != "default":
            raise InvalidError(f"its default subset is not known here; add `subset: {builder.config.name}` if meant")
        if os.path.basename(builder.cache_dir) != commit:
            _reach(repository, commit)
            raise InvalidError(f"the package datasets cannot load commit {commit}; try load_dataset on it to see why")
    splits = _plain_files(builder, f"hf://datasets/{repository}@{commit}/")
    if not splits:
        builder.download_and_prepare()
        for split, prepared in builder.as_dataset().items():
            splits[split] = [os.path.abspath(file["filename"]) for file in prepared.cache_files]
    return {"subset": "" if builder.config.name == "default" or folder else builder.config.name, "splits": splits}


def _reach(repository: str, commit: str) -> None:
    """Raises what keeps the hub from giving a commit."""
    from huggingface_hub import HfApi

    HfApi().dataset_info(repository, revision=commit, expand=["sha"], timeout=_TIMEOUT_SECONDS)


def _plain_files(builder: Any, root: str) -> dict[str, list[str]]:
    """Returns each split's files, if the reader needs nothing but those."""
    config = builder.config
    defaults = type(config)()
    for field in dataclasses.fields(config):
        value = getattr(config, field.name)
        is_tabs = field.name == "sep" and value == "\t"
        if field.name not in _PLAIN_SETTINGS and value != getattr(defaults, field.name) and not is_tabs:
            return {}
    splits = {str(split): [*map(str, files)] for split, files in (config.data_files or {}).items()}
    if not all(url.startswith(root) and _READABLE.fullmatch(url) for urls in splits.values() for url in urls):
        return {}
    # Text files do not say their types, such as a class label's, and so the card does.
    typed = all(url.endswith((".parquet", ".arrow")) for urls in splits.values() for url in urls)
    if builder.info.features and not typed:
        return {}
    return {split: [url.removeprefix(root) for url in urls] for split, urls in splits.items()}


@_explained
def download(repository: str, commit: str, files: list[str]) -> list[str]:
    """Returns where the files are in the hub's cache."""
    from huggingface_hub import hf_hub_download

    def fetch(name: str) -> str:
        return name if os.path.isabs(name) else hf_hub_download(repository, name, repo_type="dataset", revision=commit)

    with ThreadPoolExecutor(_DOWNLOADS) as pool:
        return [os.path.abspath(path) for path in pool.map(fetch, files)]
