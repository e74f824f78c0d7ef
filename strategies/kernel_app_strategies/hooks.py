"""Registers the built-in strategies as any package would. Each is named as text, so it is imported only when used."""

from kernel_app import Register, hookimpl


@hookimpl
def register_selections(register: Register) -> None:
    register("kernel_app:RoundRobin", "round_robin")
    register("kernel_app_strategies.selector:KernelFunctionSelectionStrategy", "prompt")
    register("kernel_app_strategies.selector:Moderator", "moderator")
    register("kernel_app_strategies.router:Router", "router")


@hookimpl
def register_terminations(register: Register) -> None:
    register("kernel_app_strategies.judge:KernelFunctionTerminationStrategy", "prompt")
    register("kernel_app_strategies.rules:Keyword", "keyword")
    register("kernel_app_strategies.rules:Answered", "answered")
    register("kernel_app:Until", "state")
    register("kernel_app_strategies.rules:AnyOf", "any")
    register("kernel_app_strategies.rules:AggregatorTerminationStrategy", "all")


@hookimpl
def register_reducers(register: Register) -> None:
    register("kernel_app_strategies.reducers:Truncate", "truncate")
    register("kernel_app_strategies.reducers:Tokens", "tokens")
    register("kernel_app_strategies.reducers:Summarize", "summarize")
