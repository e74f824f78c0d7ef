"""The conditions of `until`, `cases` and `approve`."""

from decimal import Decimal

import pytest

from kernel_app import ConfigError, LoopAgent, Until, tool
from kernel_app.testing import call


@pytest.mark.parametrize(
    ("test", "value", "holds"),
    [
        ({"equals": 8}, "8.0", True),
        ({"equals": 0.5}, "0.50", True),
        ({"equals": 8}, "8.5", False),
        ({"equals": "1.1"}, "1.10", False),
        ({"equals": 2**53 + 1}, str(2**53), False),
        ({}, "0.0", False),
        ({}, "0.5", True),
    ],
)
def test_a_number_is_the_same_however_it_is_written(test, value, holds):
    assert Until(state="key", **test).holds(value) is holds


async def test_a_rule_for_an_amount_holds_for_a_decimal_with_cents(scripted, chat_agent):
    @tool
    def refund(amount: Decimal) -> str:
        return "refunded"

    scripted.play(call("refund", amount="100.00"), "Done.")
    clerk = chat_agent(tools=[refund], approve=[{"function": "refund", "argument": "amount", "equals": 100}])
    assert (await clerk.session().run("Refund it")).reason == "awaiting_approval"


def test_a_loop_cannot_wait_for_the_turn_of_an_agent_that_it_lacks(chat_agent):
    with pytest.raises(ConfigError, match=r'no member "Critik"\. Did you mean "Critic"'):
        LoopAgent(name="Polish", sub_agents=[chat_agent("Critic")], until=Until(state="key", agents=["Critik"]))
