"""The docs site. Build it with `uv run sphinx-build -W docs docs/_build`."""

import os
from importlib import metadata

from docutils import nodes
from sphinx.application import Sphinx
from sphinx.util.docutils import SphinxDirective

from spectral_workflows import cli

project = html_title = "kernel-spectra"
release = metadata.version(project)
extensions = ["myst_parser", "sphinx.ext.autodoc", "sphinx.ext.napoleon"]
exclude_patterns = ["_build"]
html_theme = "furo"
html_show_copyright = False

default_role = "code"
smartquotes = False  # It would turn the two hyphens of a flag into a dash.
myst_heading_anchors = 4
autodoc_member_order = "bysource"
autodoc_typehints = "none"  # The docstrings give shapes and ranges, which say more.
napoleon_use_ivar = True
os.environ["COLUMNS"] = "92"  # The width to which argparse wraps its help.


class CommandHelp(SphinxDirective):
    """A section for each command, with what its --help prints."""

    def run(self) -> list[nodes.Node]:
        sections: list[nodes.Node] = []
        for name in cli.COMMANDS:
            text = cli.command_parser(name).format_help()
            body = nodes.literal_block(text, text, language="text")
            sections.append(nodes.section("", nodes.title(name, name), body, ids=[name]))
        return sections


def setup(app: Sphinx) -> None:
    app.add_directive("command-help", CommandHelp)
