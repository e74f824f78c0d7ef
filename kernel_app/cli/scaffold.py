"""`kernel-app new` and `kernel-app plugins new`."""

import re
from collections.abc import Mapping
from importlib.resources import files
from pathlib import Path
from string import Template
from typing import Annotated

import typer

from kernel_app.errors import ConfigError, unknown
from kernel_app.teamfile import samples

Folder = Annotated[Path | None, typer.Argument(metavar="[DIR]", help="By default, a new folder here.")]


def new(
    sample: Annotated[str, typer.Argument(help="A bundled sample, such as office.")], folder: Folder = None
) -> None:
    """Copy a sample team, and the files that it uses, to edit."""
    if sample not in samples.names():
        raise ConfigError(unknown("sample", sample, samples.names()))
    source, folder = samples.folder(), folder or Path(sample)
    text = (source / f"{sample}.yaml").read_text("utf-8")
    used = [word for word in re.findall(r"[\w/]+\.\w+", text) if (source / word).is_file()]
    used += [str(it.relative_to(source)) for it in sorted((source / sample).glob("*.*"))]
    _write(folder, {name: (source / name).read_bytes() for name in (f"{sample}.yaml", *used)})
    print(f"Run it with: kernel-app run {folder / sample}.yaml")


def new_plugin(name: Annotated[str, typer.Argument(help="Such as weather.")], folder: Folder = None) -> None:
    """Write a plugin package, with a test, that installs as it is."""
    from kernel_app.registry.registry import Registry

    words = re.findall(r"[A-Z]+(?![a-z])|[A-Z]?[a-z0-9]+", re.sub(r"^kernel[-_]app[-_]|[-_]?[Pp]lugin$", "", name))
    if not re.fullmatch(r"[A-Za-z][\w-]*", name, re.ASCII) or not words or words[0][0].isdigit():
        raise ConfigError(f'"{name}" cannot name a package: use letters, digits and hyphens, starting with a letter')
    slug = "_".join(words).lower()
    names = {
        "slug": slug,
        "module": f"kernel_app_{slug}",
        "distribution": f"kernel-app-{slug.replace('_', '-')}",
        "plugin": "".join(word.capitalize() for word in words) + "Plugin",
    }
    built_in = [it.name for it in Registry().entries if it.built_in]
    if slug in ("plugins", "strategies", "samples") or names["plugin"] in built_in:
        raise ConfigError(f'"{name}" is the name of a built-in. Choose another.')
    layout = {
        "pyproject.toml": "pyproject.toml",
        "README.md": "README.md",
        "plugin.py": f"{names['module']}/__init__.py",
        "test_plugin.py": f"tests/test_{slug}.py",
    }
    templates, folder = files("kernel_app.cli") / "plugin_template", folder or Path(name)
    filled = {to: Template((templates / f"{at}.txt").read_text("utf-8")).substitute(names) for at, to in layout.items()}
    _write(folder, {to: text.encode() for to, text in filled.items()})
    print(f"Install it with: pip install -e {folder.resolve()}\nThen give an agent plugins: [{names['plugin']}]")


def _write(folder: Path, contents: Mapping[str, bytes]) -> None:
    if taken := next((folder / name for name in contents if (folder / name).exists()), None):
        raise ConfigError(f"{taken} already exists, so nothing was written")
    try:
        for name, content in contents.items():
            (folder / name).parent.mkdir(parents=True, exist_ok=True)
            (folder / name).write_bytes(content)
            print(f"Wrote {folder / name}")
    except OSError as error:
        raise ConfigError(f"{error.filename}: {error.strerror}") from None
