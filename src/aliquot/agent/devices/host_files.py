"""Files that the agent puts on the host for containers to mount."""

import hashlib
import os
from contextlib import suppress
from pathlib import Path

from aliquot.host.files import make_folder, write_atomically

_SELINUX_SHARED_LABEL = "security.selinux", b"system_u:object_r:container_file_t:s0"


def install_by_content(source: Path, state_folder: Path) -> Path:
    """The path holds the content's hash, so an upgrade changes no file that a container has."""
    content = source.read_bytes()
    path = state_folder / hashlib.sha256(content).hexdigest()[:16] / source.name
    if not (path.is_file() and path.read_bytes() == content):
        make_folder(path.parent)
        write_atomically(path, content, mode=0o755)
    label_for_containers(path)
    return path


def label_for_containers(*paths: Path) -> None:
    for path in paths:
        # Where SELinux is off, files have no label to replace. A link may be a tenant's.
        with suppress(OSError):
            os.setxattr(path, *_SELINUX_SHARED_LABEL, os.XATTR_REPLACE, follow_symlinks=False)
