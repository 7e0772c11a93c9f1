"""The examples that the README and the pages under docs/ show.

- A page's ```python blocks are one script. A block that opens with `# NAME.py` is also that file.
- A ```text block that comes straight after one is part of what the script prints.
- In a ```console block, the lines after a `$ command` are its output, with `...` for whatever is left out.
  Its exit status is 0, unless a comment on it says `exits with N`.
"""

import re
from dataclasses import dataclass
from pathlib import Path

ROOT = Path(__file__).parent.parent
_BLOCK = re.compile(r"^```(\w+)\n(.*?)^```\n(?:\n```text\n(.*?)^```\n)?", re.DOTALL | re.MULTILINE)
_PROMPT = re.compile(r"^\$ (.*)\n((?:(?!\$ ).*\n)*)", re.MULTILINE)
_IN_PROSE = re.compile(r"`((?:rlspec|pytest|python) [^`]+)`")


@dataclass(frozen=True)
class Command:
    line: str
    status: int = 0
    output: str = ""

    @staticmethod
    def parse(typed, output):
        line, _, comment = typed.partition(" #")
        status = re.search(r"exits with (\d+)", comment)
        return Command(line.strip(), int(status[1]) if status else 0, output)


class Page:
    def __init__(self, path):
        self.path, self.text = path, path.read_text(encoding="utf-8")
        blocks = _BLOCK.findall(self.text)
        self.python = [(code, printed) for language, code, printed in blocks if language == "python"]
        self.sessions = [
            [Command.parse(*found) for found in _PROMPT.findall(code)]
            for language, code, _ in blocks
            if language == "console"
        ]
        self.in_prose = [" ".join(line.split()) for line in _IN_PROSE.findall(_BLOCK.sub("", self.text))]

    def write(self, folder):
        """Its files, and `page.py`, which runs all its Python in order."""
        script = []
        for code, _ in self.python:
            if named := re.match(r"# (\w+)\.py\n", code):
                (folder / f"{named[1]}.py").write_text(code, encoding="utf-8")
            script.append(f"from {named[1]} import *\n" if named else code)
        (folder / "page.py").write_text("\n".join(script), encoding="utf-8")


def fits(shown, printed):
    """Whether `printed` is `shown`, but for each `...`. Blanks count only in that there are some."""
    parts = (re.escape(" ".join(part.split())) for part in shown.split("..."))
    return bool(re.fullmatch(".*".join(parts), " ".join(printed.split())))


PAGES = [Page(path) for path in (ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md")))]
