"""What MkDocs needs to build the site from the pages and docstrings as they are."""

import re
from pathlib import Path

from griffe import Extension
from mkdocs.structure.files import File

ROOT = Path(__file__).parent.parent
CONTENT = ("README.md", "CHANGELOG.md", "docs/**/*.md", "docs/*.png", "derivations/*.*", "examples/*.*")
PARAMETER = re.compile(r"^(\w+(?:, \w+)*)(?:: |  +)", re.MULTILINE)


def on_files(files, config):
    """Lay the site out like the repository, so that the same relative links work in both."""
    for file in list(files):
        if file.src_dir == config.docs_dir:
            files.remove(file)
    for path in sorted(path for pattern in CONTENT for path in ROOT.glob(pattern)):
        files.append(
            File(path.relative_to(ROOT).as_posix(), str(ROOT), config.site_dir, config.use_directory_urls)
        )
    return files


def markdown(paragraph):
    if paragraph.startswith(">>>"):
        return f"```pycon\n{paragraph}\n```"
    # Outside backticks, a star is a product and a bracket is no link.
    paragraph = re.sub(r"(`[^`]*`)|[*\[]", lambda found: found[1] or "\\" + found[0], paragraph)
    return PARAMETER.sub(r"- `\1`: ", paragraph) if PARAMETER.match(paragraph) else paragraph


class PlainDocstrings(Extension):
    """Docstrings are plain text, for `help()`. This marks up their examples and lists of parameters."""

    def on_instance(self, *, obj, **_):
        if obj.docstring:
            obj.docstring.value = "\n\n".join(map(markdown, obj.docstring.value.split("\n\n")))
