"""A model on the Hugging Face hub. The network is used only for what the hub's cache lacks."""

from collections.abc import Collection, Iterator
from contextlib import contextmanager
from functools import cached_property
from http import HTTPStatus
from pathlib import Path
from uuid import uuid4

import huggingface_hub
from huggingface_hub import constants, errors, utils
from huggingface_hub.file_download import repo_folder_name

from palmtop.errors import ModelError
from palmtop.importers.file_names import (
    ADDED_TOKENS,
    CONFIG,
    MODULES,
    PREPROCESSOR,
    SENTENCE_ENCODER_CONFIG,
    SPECIAL_TOKENS,
    TOKENIZER,
    TOKENIZER_CONFIG,
    USUAL_ONNX,
    WEIGHTS,
    WEIGHTS_INDEX,
)
from palmtop.importers.repository import Folder, RepositoryMovedError
from palmtop.importers.stamps import forget, watch

_SMALL_FILES = [
    CONFIG,
    PREPROCESSOR,
    TOKENIZER,
    TOKENIZER_CONFIG,
    SPECIAL_TOKENS,
    ADDED_TOKENS,
    MODULES,
    SENTENCE_ENCODER_CONFIG,
]


class HubRepository:
    """A `Repository` on the hub, at the commit that the cache has for the main branch, or else at the newest."""

    def __init__(self, name: str) -> None:
        self.name = name
        with self._explaining_failure():
            self._cache = Path(constants.HF_HUB_CACHE, repo_folder_name(repo_id=name, repo_type="model")).absolute()
        self._main_ref = self._cache / "refs" / "main"
        self._connected = False

    def __str__(self) -> str:
        return self.name

    @cached_property
    def names(self) -> Collection[str]:
        if listed := self._cached_listing():
            return listed
        # Other programs fill the cache without saving the list of files, and what they downloaded may be enough.
        snapshot = self._snapshot()
        if snapshot and any(name in Folder(snapshot) for name in (WEIGHTS, WEIGHTS_INDEX, *USUAL_ONNX)):
            if WEIGHTS not in Folder(snapshot):  # The hub's list, once it is cached, may name a preferred file.
                watch(self._cache / "trees" / f"{snapshot.name}.json")
            cached = {path.relative_to(snapshot).as_posix() for path in snapshot.rglob("*")}
            return cached | (set() if self._known_missing(CONFIG) else {CONFIG})
        self._connect()
        return self._cached_listing()

    def cached_files(self) -> Iterator[Path]:
        return self._cache.rglob("*")

    def names_ending_in(self, suffix: str) -> list[str]:
        return sorted(name for name in self.names if name.lower().endswith(suffix))

    def download(self, prefix: str) -> None:
        for name in sorted(self.names):
            if name.startswith(prefix):
                self.fetch(name)

    def fetch(self, name: str) -> Path:
        if path := self.find(name):
            return path
        raise ModelError(f"{self.name} has no {name}.")

    def find(self, name: str) -> Path | None:
        try:
            return self._find(name)
        finally:  # The file is recorded last, since downloading it changes its stamp.
            if snapshot := self._snapshot():
                watch(snapshot / name)

    def _find(self, name: str) -> Path | None:
        snapshot = self._snapshot()
        if snapshot and (snapshot / name).is_file():
            return snapshot / name
        if not self._cached_listing() and not self._known_missing(name):
            self._connect()
        if name in self._cached_listing():
            self._connect()  # This may lead to another commit, with another list.
        if name not in self._cached_listing():
            return None
        with self._explaining_failure():
            path = Path(huggingface_hub.hf_hub_download(self.name, name, revision=self._commit()))
        forget(path)  # It may have been recorded as absent.
        return path

    def _commit(self) -> str | None:
        return watch(self._main_ref).read_text().strip() if self._main_ref.is_file() else None

    def _snapshot(self) -> Path | None:
        return self._cache / "snapshots" / commit if (commit := self._commit()) else None

    def _cached_listing(self) -> set[str]:
        try:
            return {file.path for file in huggingface_hub.get_cached_repo_tree(self.name)}
        except errors.CachedRepoTreeNotFoundError:
            return set()

    def _known_missing(self, name: str) -> bool:
        """Whether the cache has recorded that the repository lacks this file."""
        # The cache answers with a path, with None if it does not know, or with a marker for a missing file.
        return not isinstance(huggingface_hub.try_to_load_from_cache(self.name, name), str | None)

    def _connect(self) -> None:
        """Download the list of files and the small files, once, so that later starts need no network."""
        if self._connected:
            return
        with self._explaining_failure():
            cached = self._commit()
            commit = self._request_commit()
            if cached and cached != commit and self._hub_has_commit(cached):
                commit = cached
            huggingface_hub.snapshot_download(self.name, revision=commit, allow_patterns=_SMALL_FILES)
            if commit != cached:
                self._point_main_at(commit)
        self._connected = True
        # If `names` has been read, the caller may hold files of the old commit, which must not be mixed with new ones.
        if cached and commit != cached and "names" in vars(self):
            forget(self._main_ref)
            raise RepositoryMovedError(f"{self.name} changed on the hub while it was being read. Try again.")

    def _request_commit(self, route: str = "") -> str:
        """Ask the hub for the hash of the newest commit, or of the one that `route` names.

        This retries after a rate limit. Unlike a download, it fails at once if the hub is down.
        """
        response = utils.http_backoff(
            "GET",
            f"{constants.ENDPOINT}/api/models/{self.name}{route}",
            headers=utils.build_hf_headers(),
            timeout=constants.HF_HUB_ETAG_TIMEOUT,
            retry_on_exceptions=(),
            retry_on_status_codes=HTTPStatus.TOO_MANY_REQUESTS,
        )
        utils.hf_raise_for_status(response)
        return str(response.json()["sha"])

    def _hub_has_commit(self, commit: str) -> bool:
        """Whether the commit still exists. The hub drops commits when a repository's history is squashed."""
        try:
            self._request_commit(f"/revision/{commit}")
        except errors.HfHubHTTPError as error:
            if error.response.status_code != HTTPStatus.NOT_FOUND:
                raise
            return False
        return True

    def _point_main_at(self, commit: str) -> None:
        """Record in the cache that the main branch is at `commit`.

        The hub's client does this only when it resolves `main` itself, and that request does not retry after a rate
        limit.
        """
        self._main_ref.parent.mkdir(parents=True, exist_ok=True)
        draft = self._cache / f"main.{uuid4().hex}"
        draft.write_text(commit)
        draft.replace(self._main_ref)

    @contextmanager
    def _explaining_failure(self) -> Iterator[None]:
        """Turn any failure of the hub's client into a `ModelError` that says what to do."""
        try:
            yield
        except errors.OfflineModeIsEnabled:
            raise ModelError(
                f"'{self.name}' is not a file or folder, nor wholly in the Hugging Face cache, and the hub is in "
                "offline mode. Check the name, or unset HF_HUB_OFFLINE to download it."
            ) from None
        except Exception as error:  # the hub's client lets through the errors of its HTTP and transfer libraries
            refused = isinstance(error, errors.HfHubHTTPError) and error.response.status_code in (401, 403, 404)
            if refused or isinstance(error, errors.HFValidationError):
                raise ModelError(
                    f"'{self.name}' is not a file or folder, nor a model that the Hugging Face hub will give you. "
                    "Check the spelling; for a private or gated model, get access and run `hf auth login`."
                ) from None
            if isinstance(error, errors.HfHubHTTPError) and error.response.status_code == 429:
                raise ModelError(
                    f"The Hugging Face hub keeps limiting requests for '{self.name}' (429). Try again later, or run "
                    "`hf auth login` for a higher limit."
                ) from None
            cause = str(error).strip().partition("\n")[0] or type(error).__name__
            raise ModelError(
                f"'{self.name}' is not a file or folder, and downloading it from the Hugging Face hub failed "
                f"({cause}). Check the name, the connection and the space in {constants.HF_HUB_CACHE}."
            ) from error
