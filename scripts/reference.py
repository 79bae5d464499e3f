"""Writes docs/reference.md from the docstrings: python -m scripts.reference"""

import inspect
import re

import parcpd
from scripts import ROOT

PAGE = ROOT / "docs/reference.md"
OPENING = """# Reference

Every public name, from its docstring. `python -m scripts.reference` writes this page.
"""
SECTION = re.compile(r"^(\w+)\n-+\n", re.MULTILINE)
ENTRY = re.compile(r"^(\S.*)\n((?:    .*\n?)*)", re.MULTILINE)


def call_of(name, function):
    """Without annotations, and with the options of a fit left to its list."""
    parameters = [
        p.replace(annotation=p.empty)
        for p in inspect.signature(function).parameters.values()
        if p.name != "self"
    ]
    if "max_sweeps" in [p.name for p in parameters if p.kind is p.KEYWORD_ONLY]:
        leading = [str(p) for p in parameters if p.kind is not p.KEYWORD_ONLY]
        return f"{name}({', '.join(leading)}, **options)"
    return f"{name}{inspect.Signature(parameters)}"


def described(public, skipped=()):
    summary, *sections = SECTION.split(inspect.cleandoc(public.__doc__))
    parts = [summary.strip()]
    for title, text in zip(sections[::2], sections[1::2], strict=True):
        if title == "Examples":
            parts.append(f"```pycon\n{text.strip()}\n```")
            continue
        entries = [(head, " ".join(body.split())) for head, body in ENTRY.findall(text)]
        lead = "" if title == "Parameters" else f"{title} "
        items = [f"- {lead}`{head}`. {body}" for head, body in entries if head not in skipped]
        parts.append("\n".join(item.rstrip() for item in items))
    return "\n\n".join(parts)


def page():
    parts = [OPENING.rstrip()]
    options = {head for head, _ in ENTRY.findall(parcpd.cp.__doc__) if ", default " in head}
    for name in sorted(parcpd.__all__, key=str.lower):
        public = getattr(parcpd, name)
        if inspect.isfunction(public):
            text = described(public, () if name == "cp" else options)
            parts += [f"## {name}", f"`{call_of(name, public)}`", text]
        elif inspect.isclass(public):
            parts += [f"## {name}", described(public)]
            for key, member in vars(public).items():
                if not key.startswith("_") and inspect.isfunction(member) and member.__doc__:
                    parts += [f"### {name}.{key}", f"`{call_of(key, member)}`", described(member)]
    return "\n\n".join(parts) + "\n"


if __name__ == "__main__":
    PAGE.write_text(page())
