from pathlib import Path

import pytest
from kernel_app_units.plugin import UnitsPlugin

from kernel_app import ToolError, load_team
from kernel_app.testing import call

KITCHEN = Path(__file__).parents[1] / "kitchen.yaml"


def test_the_cook_converts_with_the_teams_digits(scripted):
    scripted.play(call("UnitsPlugin-Convert", value=350, from_unit="degF", to_unit="°C"), "Set it to 177 °C.")

    load_team(KITCHEN, "scripted", scripted.url).run_sync("What is 350 °F?")

    assert scripted.requests[-1].last == "350 degree_Fahrenheit = 177 degree_Celsius"


def test_those_who_are_named_answer_in_order(scripted):
    scripted.play("It is rich.", "Use less butter.")

    result = load_team(KITCHEN, "scripted", scripted.url).run_sync("@dietitian, then @Cook: is brioche healthy?")

    assert [message.name for message in result.messages if message.name] == ["Dietitian", "Cook"]


def test_a_wrong_unit_is_explained_to_the_model():
    plugin = UnitsPlugin()
    for unit, cause in [("kg", "Cannot convert"), ("smidgen", "not a unit"), ("m**9**9**9", "not a unit")]:
        with pytest.raises(ToolError, match=cause):
            plugin.convert(1, "km/h", unit)
