"""The MkDocs hook for the pages that are made from other files, so that nothing stands twice."""

import inspect
import re
from pathlib import Path

from mkdocs.structure.files import File

import jnd

ROOT = Path(__file__).parent.parent
NAMESPACES = ("", "sparse", "optim", "io", "sharding", "random", "linalg", "contrib", "image")
INTRODUCTION = """# Reference

Every public name, with its docstring. Operators also accept `name=` and ignore it.
"""


def public_members(owner):
    """Each documented object that `owner` offers, with its names, its own one first."""
    names = {}
    for name, member in vars(owner).items():
        is_documented = callable(member) or isinstance(member, property)
        if not name.startswith("_") and is_documented and inspect.getdoc(member):
            names.setdefault(member, []).append(name)
    for member, found in names.items():
        found.sort(key=lambda name, member=member: name != getattr(member, "__name__", None))
    return sorted(names.items(), key=lambda item: item[1][0].lower())


def signature(member):
    if not inspect.isfunction(member):
        return ""
    parameters = inspect.signature(member).parameters.values()
    bare = [p.replace(annotation=p.empty) for p in parameters if p.name != "self"]
    return str(inspect.Signature(bare))


def section(owner, prefix, seen):
    """The entries for the members of a module or class. A member is described only once."""
    elsewhere = []
    for member, names in public_members(owner):
        if member in seen:
            elsewhere += names
            continue
        seen.add(member)
        text = re.sub(
            r"^>>>(?:.+\n?)+", "```pycon\n\\g<0>\n```", inspect.getdoc(member), flags=re.M
        )
        yield f"### `{prefix}{names[0]}`\n"
        if parameters := signature(member):
            yield f"`{names[0]}{parameters}`\n"
        yield f"{text}\n"
        if names[1:]:
            yield f"Also named {listed(names[1:])}.\n"
    if elsewhere:
        yield f"### Also under `{prefix.rstrip('.')}`\n\n{listed(elsewhere)}\n"


def listed(names):
    return ", ".join(f"`{name}`" for name in names)


def reference():
    parts, seen = [INTRODUCTION], set()
    for namespace in NAMESPACES:
        module = getattr(jnd, namespace) if namespace else jnd
        parts += [f"## {module.__name__}\n", *section(module, f"{module.__name__}.", seen)]
    sparse = jnd.sparse
    arrays = jnd.NDArray, sparse.BaseSparseNDArray, sparse.CSRNDArray, sparse.RowSparseNDArray
    for cls in (*arrays, jnd.optim.Optimizer):
        parts += [f"## {cls.__name__}\n", *section(cls, f"{cls.__name__}.", seen)]
    return "\n".join(parts)


def on_files(files, config):
    readme = (ROOT / "README.md").read_text(encoding="utf-8")
    pages = {
        "index.md": readme.replace("](docs/", "](").replace("](CHANGELOG", "](changelog"),
        "changelog.md": (ROOT / "CHANGELOG.md").read_text(encoding="utf-8"),
        "reference.md": reference(),
    }
    for name, content in pages.items():
        files.append(File.generated(config, name, content=content))
    return files
