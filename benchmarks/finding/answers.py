"""How often the answer is among the passages that `Search` gives, in English and Chinese.

    python benchmarks/finding/answers.py [--meaning] [--tuning] FAQ

FAQ is `usr/share/doc/debian/FAQ` of the Debian packages debian-faq and debian-faq-zh-cn, 11.1. There are two sets:
`questions.tsv`, and the FAQ's own questions, asked of its answers with their headings taken away.
"""

import argparse
import asyncio
import re
import shutil
import statistics
import tempfile
from pathlib import Path

from kernel_app_plugins.knowledge import KnowledgePlugin
from kernel_app_plugins.knowledge.html import html_sections

Case = tuple[str, str]
"""A question, and text that a right result holds."""


def written(pages: list[Path], folder: Path, column: int, tuning: bool) -> list[Case]:
    for page in pages:
        shutil.copy(page, folder)
    lines = (
        Path(__file__).with_name("tuning_questions.tsv" if tuning else "questions.tsv").read_text("utf-8").splitlines()
    )
    return [(row[column], row[column + 1]) for line in lines if not line.startswith("#") and (row := line.split("\t"))]


def own(pages: list[Path], folder: Path, tuning: bool) -> list[Case]:
    """Every other question is for tuning. An answer's file is named by a number, which gives nothing away."""
    sections = [it for page in pages for it in html_sections(page.read_text("utf-8")) if it.level > 1 and it.text]
    cases = []
    for number, section in enumerate(sections, 1000):
        (folder / f"{number}.txt").write_text(section.text, "utf-8")
        if re.search("[?？]", section.heading) and number % 2 == tuning:
            cases.append((section.heading.split(maxsplit=1)[1], f"] {number}.txt"))
    return cases


async def measure(name: str, folder: Path, cases: list[Case], meaning: bool) -> None:
    async with KnowledgePlugin(folder, embeddings=meaning) as plugin:
        await plugin.index()
        results = [await plugin.search(question) for question, _ in cases]
    found = [answer in " ".join(result.split()) for result, (_, answer) in zip(results, cases, strict=True)]
    longest = max(map(len, results))
    print(f"{name:28} {len(cases):3} questions: found {statistics.mean(found):.1%}, in at most {longest:,} characters")


async def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("faq", type=Path)
    parser.add_argument("--meaning", action="store_true", help="use the embedder of the local extra too")
    parser.add_argument("--tuning", action="store_true", help="use the questions that the constants were chosen on")
    options = parser.parse_args()
    for language, pattern, column in [("English", "*.en.html", 0), ("Chinese", "zh-cn/*.html", 2)]:
        pages = [it for it in sorted(options.faq.glob(pattern)) if not it.name.startswith("index.")]
        with tempfile.TemporaryDirectory() as first, tempfile.TemporaryDirectory() as second:
            cases = own(pages, Path(first), options.tuning)
            await measure(f"{language}, the FAQ's own", Path(first), cases, options.meaning)
            cases = written(pages, Path(second), column, options.tuning)
            await measure(f"{language}, model-labelled", Path(second), cases, options.meaning)


if __name__ == "__main__":
    asyncio.run(main())
