"""One commit of a git repository, read as text. Nothing is checked out, so nothing in it can run."""

import os
import re
import subprocess
from functools import cached_property
from pathlib import Path

from forewarn.base.errors import InputError
from forewarn.base.files.storage import drafted_folder
from forewarn.base.progress import log


class GitError(Exception):
    """Git's own words for what went wrong."""


def _git(folder: Path, *words: str) -> bytes:
    # GitHub asks for a password when a repository is gone, and the command would wait for it.
    environment = os.environ | {"GIT_TERMINAL_PROMPT": "0"}
    try:
        done = subprocess.run(["git", f"--git-dir={folder}", *words], capture_output=True, env=environment)
    except FileNotFoundError:
        raise InputError("git is not installed, or is not on PATH; install it") from None
    if done.returncode:
        lines = done.stderr.decode(errors="replace").strip().splitlines()
        causes = [line for line in lines if line.startswith(("fatal:", "error:"))]
        raise GitError((causes or lines or [f"git ended with status {done.returncode}"])[0])
    return done.stdout


class Clone:
    def __init__(self, repository: str, commit: str, folder: Path) -> None:
        self.repository, self.commit, self.folder = repository, commit, folder

    def __str__(self) -> str:
        return f"{self.repository} at {self.commit[:12]}"

    @cached_property
    def paths(self) -> frozenset[str]:
        """The commit's own list, which tells a file that the source lacks from one that the clone lost."""
        listing = self._ask("the list of files", "ls-tree", "-rz", "--name-only", self.commit)
        return frozenset(map(os.fsdecode, listing.split(b"\0")[:-1]))

    def find(self, folder: str, pattern: str) -> list[str]:
        return sorted(
            path for path in self.paths if path.startswith(f"{folder}/") and re.search(pattern, path)
        )

    def read(self, path: str) -> str:
        if path not in self.paths:
            raise InputError(f"{self} has no {path}; check that the commit is the right one")
        return self._ask(path, "cat-file", "blob", f"{self.commit}:{path}").decode()

    def _ask(self, what: str, *words: str) -> bytes:
        try:
            return _git(self.folder, *words)
        except GitError as error:
            raise InputError(
                f"cannot read {what} of {self} ({error}); remove {self.folder} to fetch it again"
            ) from None


def fetch(repository: str, commit: str, mirror: str, cache: Path) -> Clone:
    """A clone gets its name only once it is whole, so one that exists needs no network."""
    clone = Clone(repository, commit, cache / f"{repository.replace('/', '+')}-{commit[:12]}")
    if clone.folder.exists():
        return clone
    log.info(f"fetching {clone}")
    address = f"{mirror.rstrip('/')}/{repository}"
    try:
        with drafted_folder(clone.folder) as draft:
            _git(draft, "init", "--bare", "--quiet")
            _git(draft, "fetch", "--quiet", "--depth=1", "--", address, f"{commit}:refs/heads/pinned")
    except GitError as error:
        raise InputError(f"cannot fetch {clone} ({error}); check the network and --mirror") from None
    return clone
