"""The sample teams that come with the package."""

from importlib.resources import files
from pathlib import Path

from kernel_app.errors import ConfigError, unknown


def folder() -> Path:
    return Path(str(files("kernel_app_samples") / "README.md")).parent


def names() -> list[str]:
    return sorted(path.stem for path in folder().glob("*.yaml"))


def locate(team: str | Path) -> tuple[Path, str]:
    """The file that a path or a sample's name stands for, and how to name it again from any folder."""
    path = Path(team).expanduser()
    if path.is_file() or path.suffix or len(path.parts) > 1:
        return path, str(path.resolve())
    if str(team) not in names():
        files_here = sorted(map(str, Path().glob("*.y*ml")))
        raise ConfigError(unknown("team file or sample", str(team), [*names(), *files_here]))
    return folder() / f"{team}.yaml", str(team)
