"""A log that is written and rotated as Zeek, ZeekControl and logrotate do it, and a clock that tests move."""

import gzip
import os
import shutil
import time
from datetime import UTC, datetime
from itertools import count

from wire import T0

from fedids.streams import zstd

GZIP, ZSTD = (".gz", gzip.compress), (".zst", zstd.compress)
MODBUS_HEADER = "#separator \\x09\n#path\tmodbus\n#fields\tts\tid.orig_h\tid.orig_p\tid.resp_h\tid.resp_p\tfunc\n"
ROTATIONS = ["rename", "archive", "archive_slowly", "finish_archives", "truncate", "truncate_under_writer"]


class Clock:
    """Stands in for the `time` module. Sleeping takes no time."""

    def __init__(self, now=None):
        self.now = now or time.time()

    def time(self):
        return self.now

    monotonic = time

    def sleep(self, _):
        pass


class Logger:
    """`log` lies in ZeekControl's spool, and is reached through the link `current`."""

    def __init__(self, folder, header="", name="conn.log", pack=GZIP):
        (folder / "spool" / "zeek").mkdir(parents=True, exist_ok=True)
        self.log = folder / "logs" / "current" / name
        if not self.log.parent.exists():
            self.log.parents[1].mkdir()
            self.log.parent.symlink_to(folder / "spool" / "zeek")
        self._header, (self._suffix, self._pack) = header.encode(), pack
        self._hours, self._position, self._rest, self._packing = count(T0, 3600), 0, b"", []
        self._begin()

    def write(self, text, but=0):
        """The last few bytes may be left for the next write."""
        content = self._rest + text.encode()
        cut = max(0, len(content) - but)
        with self.log.open("r+b") as stream:
            stream.seek(self._position)
            self._position += stream.write(content[:cut])
        self._rest = content[cut:]

    def rename(self):
        self.write("")
        renamed = self.log.rename(self._next_name())
        self._begin()
        return renamed

    def archive_slowly(self, share=0.5):
        """The archive has its final name from the start, and the renamed log stays until it is whole."""
        renamed = self.rename()
        opened = datetime.strptime(renamed.suffixes[0], ".%Y-%m-%d-%H-%M-%S")
        archive = self.log.parents[1] / f"{opened:%Y-%m-%d}/{self.log.stem}.{opened:%T}-24:00:00.log{self._suffix}"
        archive.parent.mkdir(exist_ok=True)
        packed = self._pack(renamed.read_bytes())
        archive.write_bytes(packed[: int(len(packed) * share)])
        self._packing.append((renamed, archive, packed))
        return renamed, archive

    def finish_archives(self, most=None):
        """The latest first, as small files overtake large ones."""
        for _ in self._packing[:most]:
            renamed, archive, packed = self._packing.pop()
            with archive.open("ab") as stream:
                stream.write(packed[archive.stat().st_size :])
            renamed.unlink(missing_ok=True)

    def archive(self):
        self.archive_slowly()
        self.finish_archives(1)

    def truncate_under_writer(self):
        """A writer that did not open its log for appending goes on where it was."""
        shutil.copyfile(self.log, self._next_name())
        os.truncate(self.log, 0)

    def truncate(self):
        self.truncate_under_writer()
        self._position = 0

    def leave_hole(self, size):
        self._position += size

    def _next_name(self):
        return self.log.with_suffix(f".{datetime.fromtimestamp(next(self._hours), UTC):%Y-%m-%d-%H-%M-%S}.log")

    def _begin(self):
        self._position = self.log.write_bytes(self._header)
