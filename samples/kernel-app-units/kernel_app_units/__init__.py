"""Each class is named as text, so that nothing is imported until a team uses it."""

from kernel_app import Register, hookimpl


@hookimpl
def register_plugins(register: Register) -> None:
    register("kernel_app_units.plugin:UnitsPlugin")


@hookimpl
def register_selections(register: Register) -> None:
    register("kernel_app_units.mention:Mention", "mention")
