"""One hub repository or local folder, which holds a model or an adapter. Imports no torch."""

import glob
import logging
import os
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from pathlib import Path

import huggingface_hub as hf  # loads its parts on first use

from anchoring.errors import UserError
from anchoring.lm.loading import model_files
from anchoring.lm.loading.model_files import Kind

log = logging.getLogger(__name__)


@dataclass(frozen=True)
class Repository:
    kind: Kind
    id: str
    revision: str | None = None
    commit: str | None = None
    """What `resolve` gave, once that is known. Files are then read at this commit."""

    @property
    def folder(self) -> Path | None:
        """The folder that `id` names, whether or not it exists; None for a hub id."""
        path = Path(os.path.expanduser(self.id))  # noqa: PTH111 (pathlib's raises on ~ of no user)
        looks_like_path = self.id.startswith(("/", ".", "~")) or self.id.count("/") > 1
        return path if looks_like_path or path.is_dir() else None

    def resolve(self) -> str:
        """The hub commit that `revision` names now, or a folder's fingerprint."""
        if folder := self.folder:
            return self._fingerprint(folder)
        from huggingface_hub import errors

        with self._explained():
            try:
                # This also records the revision in the cache, for runs without a network.
                return self._fetch_config().name
            except Exception as error:
                cached = self._cached()
                if cached is None or isinstance(error, errors.RevisionNotFoundError):
                    raise
                if not isinstance(error, errors.OfflineModeIsEnabled):
                    log.warning("The hub did not give %s: using the cached commit %s.", self.id, cached.name)
                return cached.name

    def is_on_hub(self) -> bool:
        """Whether the hub repository holds this `kind`. If the hub does not answer, the cache does."""
        from huggingface_hub import errors

        try:
            self._check_access()
        except errors.RemoteEntryNotFoundError:
            return False
        except Exception:  # `resolve` meets the same error, and explains it
            with self._explained():
                return self._cached() is not None
        return True

    def on_disk(self) -> Path | None:
        """The folder, if loading from it needs no network."""
        folder = self.folder or self._cached()
        return folder if folder and not model_files.missing_file(folder, self.kind) else None

    def config_folder(self) -> Path:
        """A folder with at least the config. Fails unless the rest is on disk or the hub would give it."""
        if folder := self.on_disk():
            return folder
        if self.folder:
            return self.download()  # says which file is missing
        with self._explained():
            return self._fetch_config()

    def download(self) -> Path:
        """The folder that holds all the files at `commit`, fetched if need be."""
        if folder := self.folder:
            if self._fingerprint(folder) != self.commit:
                raise UserError(
                    f"The {self.kind.noun} in {folder} has changed since this job was set up: "
                    "restore it, or run the command again to start a job for the new files."
                )
            return folder
        if folder := self.on_disk():
            return folder
        with self._explained():
            self._check_access()
            available = hf.HfApi().list_repo_files(self.id, revision=self.commit)
            # The weights come last, so that a snapshot that has them is whole.
            folder = self._fetch(model_files.side_files(available, self.kind))
            if weights := model_files.weight_files(folder, available, self.kind):
                self._fetch(weights)
        if missing := model_files.missing_file(folder, self.kind):
            raise UserError(f"{self.id} has no {missing}: name {self.kind.description}.")
        return folder

    def _fingerprint(self, folder: Path) -> str:
        if not folder.is_dir():
            raise UserError(
                f"There is no folder {folder}: name the {self.kind.noun}'s folder, "
                "or a hub id such as org/name."
            )
        if missing := model_files.missing_file(folder, self.kind):
            raise UserError(f"{folder} has no {missing}: name a folder that holds {self.kind.description}.")
        if self.revision:
            raise UserError(f"{folder} is a folder, which has no revision {self.revision}: leave that unset.")
        return model_files.fingerprint(folder, self.kind)

    @property
    def _version(self) -> str | None:
        return self.commit or self.revision

    def _check_access(self) -> None:
        """One quick request. A download would retry for a long time, and hide a refusal."""
        hf.get_hf_file_metadata(hf.hf_hub_url(self.id, self.kind.config, revision=self._version))

    def _fetch_config(self) -> Path:
        self._check_access()
        return Path(hf.hf_hub_download(self.id, self.kind.config, revision=self._version)).parent

    def _fetch(self, names: list[str]) -> Path:
        patterns = [glob.escape(name) for name in names]
        return Path(hf.snapshot_download(self.id, revision=self.commit, allow_patterns=patterns))

    def _cached(self) -> Path | None:
        """The snapshot in the hub's cache, which may be incomplete."""
        config = hf.try_to_load_from_cache(self.id, self.kind.config, revision=self._version)
        return Path(config).parent if isinstance(config, str) else None

    @contextmanager
    def _explained(self) -> Iterator[None]:
        try:
            yield
        except UserError:
            raise
        except Exception as error:  # the hub's HTTP client, and so its errors, differ between releases
            raise UserError(_explain(self, error)) from error


def _explain(repo: Repository, error: Exception) -> str:
    from huggingface_hub import errors

    access = f"request access at https://huggingface.co/{repo.id}, then run `hf auth login` or set HF_TOKEN"
    status = getattr(getattr(error, "response", None), "status_code", None)
    if isinstance(error, errors.HFValidationError):
        return f"{repo.id!r} is neither a folder nor a hub id such as org/name."
    if isinstance(error, errors.GatedRepoError):
        return f"{repo.id} is gated: {access}."
    if isinstance(error, errors.RevisionNotFoundError):
        return f"{repo.id} has no revision {repo.revision or 'main'}: name a branch, tag or commit."
    if isinstance(error, errors.RemoteEntryNotFoundError):
        return f"{repo.id} has no {repo.kind.config}: name {repo.kind.description}."
    if isinstance(error, errors.RepositoryNotFoundError) or status == 404:
        return (
            f"{repo.id} is neither a folder nor a model on the hub: check the spelling, "
            "or run `hf auth login` if it is private."
        )
    if status in (401, 403):
        return f"The hub refused {repo.id} (HTTP {status}): check the spelling; if it is gated, {access}."
    if isinstance(error, OSError) and error.strerror and not isinstance(error, ConnectionError):
        return f"Cannot save {repo.id} ({error.strerror}): fix that, or set HF_HOME to another folder."
    cause = "HF_HUB_OFFLINE is set" if isinstance(error, errors.OfflineModeIsEnabled) else None
    return (
        f"{repo.id} is not in the cache and the hub cannot be reached ({cause or type(error).__name__}): "
        "run `anchoring prefetch` with the same settings where there is a network, or name a local folder."
    )
