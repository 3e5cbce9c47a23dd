"""Running the commands that a page of the docs shows."""

import re
import shlex

from typer.testing import CliRunner

from foxfleet.cli import app
from support.paths import REPOSITORY


def read_code_blocks(page, heading, language):
    """Return the code blocks in `language` of the section `heading` of docs/`page`."""
    section = (REPOSITORY / "docs" / page).read_text().split(f"\n## {heading}\n")[1].split("\n## ")[0]
    return re.findall(rf"```{language}\n(.*?)```", section, re.S)


def run_documented_commands(page, heading, **placeholders):
    """Run the section's `foxfleet` commands that use one of `placeholders`, if any are given. Return their outputs."""
    lines = "".join(read_code_blocks(page, heading, "sh")).replace("\\\n", "").splitlines()
    outputs = []
    for program, *arguments in map(shlex.split, lines):
        if program == "foxfleet" and (not placeholders or placeholders.keys() & arguments):
            arguments = [str(placeholders.get(argument, argument)) for argument in arguments]
            result = CliRunner().invoke(app, arguments, catch_exceptions=False)
            assert result.exit_code == 0, result.output
            outputs.append(result.stdout)
    return outputs
