"""Rewrite the study's tables and plots: python -m study PAGE.md RUN_FOLDER..."""

import re
import sys
from pathlib import Path

from study import plots, tables
from study.runs import load


def replace_between_markers(page: str, name: str, body: str) -> str:
    opening, closing = f"<!-- generated: {name} -->\n", "<!-- end -->"
    section = re.compile(f"{re.escape(opening)}.*?{re.escape(closing)}", re.DOTALL)
    page, count = section.subn(lambda _: f"{opening}\n{body}\n\n{closing}", page)
    if count != 1:
        sys.exit(f"the page must have one section that opens with {opening}")
    return page


def main(path: Path, folders: list[Path]) -> None:
    all_series, page = load(folders), path.read_text()
    for name, table in tables.TABLES.items():
        page = replace_between_markers(page, name, table(all_series))
    path.write_text(page)
    plots.draw_all(all_series, path.with_suffix(""))


if __name__ == "__main__":
    main(Path(sys.argv[1]), [Path(folder) for folder in sys.argv[2:]])
