"""The calendar that comes with the sample teams."""

from contextlib import AbstractContextManager
from importlib.util import find_spec
from pathlib import Path

from platformdirs import user_data_path

from kernel_app import ToolError

from ..user import User
from .file import CalendarFile


def is_sample(path: Path) -> bool:
    spec = find_spec("kernel_app_samples")
    folders = (spec and spec.submodule_search_locations) or ()
    return any(path.resolve().is_relative_to(Path(folder).resolve()) for folder in folders)


class SampleCalendar(CalendarFile):
    """The installed file is shared and is lost in an upgrade, so the first change makes a private copy of it."""

    def __init__(self, path: Path, user: User) -> None:
        self._installed = path
        super().__init__(user_data_path("kernel-app", appauthor=False) / "calendars" / path.name, user)

    @property
    def writable(self) -> bool:
        return True

    def locked(self) -> AbstractContextManager[object]:
        try:
            for folder in (self.path.parent.parent, self.path.parent):
                folder.mkdir(0o700, parents=True, exist_ok=True)
        except OSError as error:
            raise ToolError(f"Cannot make a folder for your copy of {self.name}: {error.strerror}.") from error
        return super().locked()

    @property
    def _stored(self) -> Path:
        return self.path if self.path.exists() else self._installed

    def _set_rights(self, draft: Path) -> None:
        draft.chmod(0o600)
