"""What the command does before any work, in a process of its own."""

import subprocess
import sys
from importlib.metadata import version


def test_it_prints_its_version(command):
    assert command("--version").out == f"kernel-app {version('kernel-app')}\n"


def test_handlebars_is_compiled_only_when_a_template_needs_it():
    program = """
import sys
from kernel_app.cli.quick_start import defer_what_can_wait
defer_what_can_wait()
import pybars
print("pymeta.boot" in sys.modules, pybars.Compiler().compile("{{#each it}}{{this}}{{/each}}")({"it": "ab".split("x")}))
"""
    assert subprocess.run([sys.executable, "-c", program], capture_output=True, text=True).stdout == "False ab\n"


def test_the_openai_clients_types_are_imported_when_they_are_used():
    program = """
import sys
from kernel_app.cli.quick_start import defer_what_can_wait
defer_what_can_wait()
import openai, kernel_app.team.team
print("openai.types.responses.response" in sys.modules)
from openai.types.chat import *
print(openai.types.responses.Response.__name__, ChatCompletion.__name__, hasattr(openai.types, "Nothing"))
"""
    done = subprocess.run([sys.executable, "-c", program], capture_output=True, text=True)
    assert done.stdout.split() == ["False", "Response", "ChatCompletion", "False"]
