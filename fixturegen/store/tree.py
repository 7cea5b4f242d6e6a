"""Changes OUT so that, whenever a run is killed, every visible file is whole.

A model's update is staged with its new manifest, and renamed to `publishing`. From then on it is
certain: if this run does not finish moving it into place, the next one does.
"""

import os
import shutil
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path

from fixturegen.core.errors import EnvironmentFault, Fault
from fixturegen.core.files import head_of
from fixturegen.store.manifest import FILE_NAME, Manifest, encode, read_manifest
from fixturegen.store.origins import Origin, origin_files
from fixturegen.store.scanning import maker_of_damaged, scan
from fixturegen.store.staging import Stage, writing


class Tree:
    def __init__(self, out: str) -> None:
        self.out = out
        self.private = os.path.join(out, ".fixturegen")
        self.staging = os.path.join(self.private, "staging")
        self.cache_file = os.path.join(self.private, "stat-cache")
        self._publishing = os.path.join(self.private, "publishing")
        self._real_folders = {""}

    @contextmanager
    def locked(self) -> Iterator[None]:
        """Hold OUT for this run, and clear up after one that was killed."""
        import filelock

        lock = filelock.FileLock(os.path.join(self.private, "lock"), timeout=0)
        with writing(self.out):
            os.makedirs(self.private, exist_ok=True)
            try:
                lock.acquire()
            except filelock.Timeout as error:
                problem = f"another fixturegen is writing to {self.out}"
                remedy = "Wait for it to end, or give each run its own OUT"
                raise EnvironmentFault("lock-held", problem, remedy) from error
        try:
            with writing(self.out):
                shutil.rmtree(self.staging, ignore_errors=True)
                os.makedirs(self.staging, exist_ok=True)
                self._replace(os.path.join(self.private, ".gitignore"), b"*\n")
                self._finish_publishing()
            yield
        finally:
            shutil.rmtree(self.staging, ignore_errors=True)
            lock.release()

    def recover(self) -> None:
        """For a reader: finish an update that a killed run left half done."""
        if os.path.isdir(self._publishing):
            with suppress(EnvironmentFault), self.locked():  # one that still runs does so itself
                pass

    def contents(self) -> tuple[dict[str, Manifest], list[str]]:
        """The manifests by model id, and the ids of the cases that are not theirs."""
        manifests, strays, root = {}, list[str](), os.path.join(self.out, "")
        recordings = []
        for folder, manifest in scan(self.out, strays):
            if isinstance(manifest, Fault):
                maker = maker_of_damaged(os.path.join(folder, FILE_NAME))
                if maker == "record" or manifest.code == "lfs-pointer":  # which may be one
                    recordings.append(os.path.join(folder, ""))  # no build could make it again
            elif folder == root + manifest.model.replace("/", os.sep):
                manifests[manifest.model] = manifest
            elif manifest.maker == "build":  # moved, or another tree's
                strays += [os.path.join(folder, case) for case in manifest.cases]
        strays = [path for path in strays if not path.startswith(tuple(recordings))]
        return manifests, [os.path.relpath(path, self.out).replace(os.sep, "/") for path in strays]

    def remember(self, origins: list[Origin]) -> None:
        for name, content in origin_files(origins).items():
            if head_of(path := os.path.join(self.out, name), len(content) + 1) != content:
                with writing(path):
                    self._replace(path, content)

    def save_cache(self, content: bytes | None) -> None:
        if content is not None:
            with suppress(OSError):  # it only saves time
                self._replace(self.cache_file, content)

    def _replace(self, path: str, content: bytes) -> None:
        stage = Stage(self.staging)
        with open(stage.path, "wb") as file:
            file.write(content)
        os.replace(stage.path, path)

    def publish(self, manifest: Manifest, stage: Stage | None = None) -> None:
        """Make the model's folder what the manifest says. One without cases removes the model."""
        stage = stage or Stage(self.staging)
        stage.write(FILE_NAME, [encode(manifest)])
        folder = os.path.join(self.out, manifest.model)
        with writing(folder):
            if manifest.cases and not os.path.lexists(folder):
                self._make_folder(os.path.dirname(manifest.model))
                os.rename(stage.path, folder)
            else:
                os.rename(stage.path, self._publishing)
                self._finish_publishing()

    def _finish_publishing(self) -> None:
        if new := _manifest_in(self._publishing):
            folder = os.path.join(self.out, new.model)
            old = _manifest_in(folder)
            self._make_folder(new.model)
            if old and new.maker == "record" and self._swap(folder, old, new):
                return
            files = new.files
            for name in sorted(old.own_files - files.keys()) if old else ():
                self._remove(f"{new.model}/{name}")
            for name in files:
                if os.path.exists(staged := os.path.join(self._publishing, name)):
                    self._make_folder(os.path.dirname(f"{new.model}/{name}"))
                    os.replace(staged, os.path.join(folder, name))
            if new.cases:
                os.replace(os.path.join(self._publishing, FILE_NAME), f"{folder}/{FILE_NAME}")
            else:
                self._remove(f"{new.model}/{FILE_NAME}")
        shutil.rmtree(self._publishing, ignore_errors=True)

    def _swap(self, folder: str, old: Manifest, new: Manifest) -> bool:
        """Replace the folder whole, if it holds nothing else, so that no kill can leave a mix."""
        whole = new.cases and _files_in(self._publishing) >= new.files.keys()
        if not (whole and _files_in(folder) <= {*old.own_files, FILE_NAME}):
            return False
        os.rename(folder, Stage(self.staging).path)
        os.rename(self._publishing, folder)
        self._real_folders = {""}
        return True

    def _make_folder(self, name: str) -> None:
        if name not in self._real_folders:
            self._make_folder(os.path.dirname(name))
            if os.path.islink(path := os.path.join(self.out, name)):
                problem = f"{path} is a link, and files are never written through one"
                raise EnvironmentFault("cannot-write", problem, "Remove the link")
            os.makedirs(path, exist_ok=True)
            self._real_folders.add(name)

    def _remove(self, name: str) -> None:
        """Remove a file, and the folders that this leaves empty."""
        parents = [name.rsplit("/", up)[0] for up in range(1, name.count("/") + 1)]
        if any(os.path.islink(os.path.join(self.out, parent)) for parent in parents):
            return
        with suppress(FileNotFoundError, NotADirectoryError, IsADirectoryError):
            os.unlink(os.path.join(self.out, name))
        for parent in parents:
            with suppress(OSError):
                os.rmdir(os.path.join(self.out, parent))
                self._real_folders.discard(parent)


def _files_in(folder: str) -> set[str]:
    paths = (path for path in Path(folder).rglob("*") if path.is_symlink() or not path.is_dir())
    return {path.relative_to(folder).as_posix() for path in paths}


def _manifest_in(folder: str) -> Manifest | None:
    try:
        return read_manifest(os.path.join(folder, FILE_NAME))
    except Fault:
        return None
