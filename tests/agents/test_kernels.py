"""The kernel and the limits that a host gives a team."""

import math

import pytest
from semantic_kernel import Kernel as StockKernel

from kernel_app import ChatCompletionAgent, ConfigError, Kernel, Limits, Team, load_team
from kernel_app.testing import call


async def test_a_stock_kernel_serves_a_team_with_named_plugins(scripted):
    kernel, seen = StockKernel(services=[scripted.service()]), []

    @kernel.filter("function_invocation")
    async def note(context, next):
        seen.append(context.function.name)
        await next(context)

    scripted.play(call("DateTimePlugin-Today"), "Monday.")
    result = await Team(ChatCompletionAgent(name="A", plugins=["DateTimePlugin"]), kernel=kernel).run("What day is it?")
    assert (result.text, seen) == ("Monday.", ["Today"])


def test_a_team_file_says_which_kernel_it_needs():
    with pytest.raises(ConfigError, match=r"needs a kernel_app\.Kernel"):
        load_team("office", kernel=StockKernel())


@pytest.mark.parametrize(
    "how", [lambda it: {"filter_id": id(it)}, lambda it: {"filter_type": "model_call", "position": 0}]
)
async def test_a_model_call_filter_can_be_removed(scripted, chat_agent, how):
    async def refuse(context, next):
        raise RuntimeError("it is still there")

    (kernel := Kernel()).add_filter("model_call", refuse)
    kernel.remove_filter(**how(refuse))
    scripted.play("Hello.")
    assert (await Team(chat_agent(), kernel=kernel).run("Hi")).text == "Hello."


@pytest.mark.parametrize("given", [{"model_calls": None}, {"seconds": -1}, {"tokens": "many"}, {"cost": math.nan}])
def test_a_limit_that_is_no_number_is_refused_at_once(given):
    with pytest.raises(ConfigError, match=f"the limit of {next(iter(given))} must be a number"):
        Limits(**given)


async def test_an_infinite_limit_is_none(scripted, chat_agent):
    scripted.play("Hello.")
    assert (await Team(chat_agent(), limits=Limits(math.inf, math.inf, math.inf)).run("Hi")).reason == "completed"
