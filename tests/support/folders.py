"""For tests of the agent that may not mount anything."""

from aliquot.host.mounts import Tmpfs


class PlainFolders(Tmpfs):
    def mount(self, folder, size, files, mode=0o755):
        folder.chmod(mode)

    def show(self, file, at, by_way_of):
        at.hardlink_to(file)
