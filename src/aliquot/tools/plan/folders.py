"""What gets applied of a folder: its files, or what kustomize makes of them."""

import re
import shlex
import subprocess
from collections.abc import Iterable, Iterator, Set
from pathlib import Path

from aliquot.model.errors import BadInputError, UnavailableError
from aliquot.tools.files.text import LARGEST_FILE_MIB, STANDARD_INPUT, read_text

FILE_NAMES = ("kustomization.yaml", "kustomization.yml", "Kustomization")
GROUP = "kustomize.config.k8s.io"
_SUFFIXES = (".yaml", ".yml", ".json")
_LONGEST_SECONDS = 120  # It may have to fetch a base.


def kustomize_folder(name: str) -> str | None:
    """The folder, if `name` is one that has a kustomization, or is that file."""
    path = Path(name)
    if name != STANDARD_INPUT and path.is_dir():
        return name if any((path / file).is_file() for file in FILE_NAMES) else None
    return str(path.parent) if path.name in FILE_NAMES and path.is_file() else None


def is_listed(file: Path) -> bool:
    """Whether a kustomization beside this file names it, as a resource or as a patch."""
    texts = (
        read_text(str(path)) for name in FILE_NAMES if (path := file.with_name(name)).is_file()
    )
    return any(re.search(rf"(?<![\w.-]){re.escape(file.name)}(?![\w.-])", text) for text in texts)


def build_command(folder: str) -> str:
    return f"kubectl kustomize {shlex.quote(folder)}"


def build(folder: str) -> str:
    command = build_command(folder)
    try:
        built = subprocess.run(
            ["kubectl", "kustomize", Path(folder).absolute()],
            stdin=subprocess.DEVNULL,
            capture_output=True,
            timeout=_LONGEST_SECONDS,
        )
    except FileNotFoundError as error:
        raise UnavailableError(
            f"{folder}: this is a kustomize folder, and kubectl, which builds it, is not on the "
            f"PATH; install it, or where it is, run: {command} | aliquot plan -"
        ) from error
    except subprocess.TimeoutExpired as error:
        raise UnavailableError(
            f"{command}: no end after {_LONGEST_SECONDS} s; run: {command} | aliquot plan -"
        ) from error
    if built.returncode:
        said = " ".join(built.stderr.decode(errors="replace").split())
        raise BadInputError(f"{command} failed; mend the folder. It said: {said[-1000:]}")
    if len(built.stdout) > LARGEST_FILE_MIB << 20:
        raise BadInputError(f"{command}: over {LARGEST_FILE_MIB} MiB; split it")
    return built.stdout.decode()


def files_in(name: str) -> list[str]:
    """As `kubectl apply -f` has it. A name that is no folder stands for itself."""
    if name == STANDARD_INPUT or not Path(name).is_dir():
        return [name]
    if (Path(name) / "Chart.yaml").is_file():
        fix = f"run: helm template {shlex.quote(name)} | aliquot plan -"
        raise BadInputError(f"{name}: this is a Helm chart, which must be rendered first; {fix}")
    if not (files := sorted(map(str, _manifests(Path(name).glob("[!.]*"))))):
        raise BadInputError(f"{name}: this folder has no .yaml, .yml or .json file; name one")
    return files


def notes_on_subfolders(name: str, named: Set[Path]) -> Iterator[str]:
    for folder in sorted(Path(name).glob("[!.]*/")):
        if folder.resolve() not in named and any(_manifests(folder.rglob("*"))):
            yield f"{folder}: this subfolder is not planned; to plan it, name it too"


def _manifests(paths: Iterable[Path]) -> Iterator[Path]:
    return (path for path in paths if path.suffix.lower() in _SUFFIXES and path.is_file())
