import inspect
from dataclasses import dataclass
from functools import lru_cache, partial, partialmethod, update_wrapper, wraps
from typing import Annotated, Any

import pytest
from semantic_kernel.functions import (
    KernelFunctionFromMethod,
    KernelFunctionMetadata,
    KernelParameterMetadata,
    KernelPlugin,
    kernel_function,
)

from kernel_app import Kernel, Tool, tool
from kernel_app.sk.functions import tools_of
from kernel_app.tools.tool import policy_of

MARK = tool(name="Refund", description="Pay back.", approval=True, timeout=5)
Amount = Annotated[int, "In cents."]


@MARK
def refund(account: str, amount: Amount) -> str:
    return f"{account}:{amount}"


@MARK
async def refund_later(account: str, amount: Amount) -> str:
    return f"{account}:{amount}"


class Shop:
    @MARK
    def refund(self, account: str, amount: Amount) -> str:
        return f"{account}:{amount}"

    by_name = partialmethod(refund, account="a")
    by_position = partialmethod(refund, "a")


class Refunder:
    """Not what the function does."""

    @MARK
    def __call__(self, account: str, amount: Amount) -> str:
        return f"{account}:{amount}"


class Proxy:
    """Not what the function does."""

    def __init__(self, function):
        self.__wrapped__ = function

    def __call__(self, *args, **kwargs):
        return self.__wrapped__(*args, **kwargs)


def logged(function):
    return wraps(function)(careless(function))


def careless(function):
    def wrapper(*args, **kwargs):
        return function(*args, **kwargs)

    return wrapper


@wraps(refund)
def narrowed(amount):
    return refund("a", amount)


BOUND = {
    "keyword": lambda: partial(refund, account="a"),
    "positional": lambda: partial(refund, "a"),
    "async": lambda: partial(refund_later, "a"),
    "nested": lambda: partial(logged(partial(refund, "a"))),
    "bound method": lambda: partial(Shop().refund, account="a"),
    "partialmethod": lambda: Shop().by_name,
    "positional partialmethod": lambda: Shop().by_position,
    "partialmethod of the class": lambda: partial(Shop.by_position, Shop()),
    "updated partial": lambda: update_wrapper(partial(refund, "a"), refund),
    "cached": lambda: lru_cache(partial(refund, account="a")),
    "proxy": lambda: Proxy(partial(refund, account="a")),
    "callable object": lambda: partial(Refunder(), "a"),
    "own signature": lambda: logged(narrowed),
}
WHOLE = {
    "wraps": lambda: logged(refund),
    "cached": lambda: lru_cache(refund),
    "proxy": lambda: Proxy(refund),
    "callable object": Refunder,
}
AGAIN = {
    "bare": lambda it: it,
    "tool": tool,
    "kernel function": lambda it: KernelFunctionFromMethod(tool(it)),
    "kernel_function": lambda it: kernel_function(partial(it)),
    "both": lambda it: KernelFunctionFromMethod(kernel_function(partial(it))),
}


@pytest.mark.parametrize("again", AGAIN)
@pytest.mark.parametrize(("wrappers", "kind"), [(each, kind) for each in (BOUND, WHOLE) for kind in each])
async def test_a_wrapper_keeps_what_the_function_declares(wrappers, kind, again):
    wrapped = AGAIN[again](wrappers[kind]())
    [made] = tools_of(wrapped)
    assert (made.title, made.description, made.policy.approval, made.policy.timeout) == ("Refund", "Pay back.", True, 5)
    assert policy_of(wrapped) == policy_of(made)
    fields = made.input_schema["properties"]
    assert fields["amount"] == {"type": "integer", "description": "In cents."}
    assert ("account" in fields) == (wrappers is WHOLE)
    given = {"account": "a"} if wrappers is WHOLE else {}
    assert await made.body(made.check({"amount": "3", **given}), None, Kernel()) == "a:3"


async def test_a_partial_waits_and_stays_bound(attempt):
    seen = await attempt(partial(refund, account="a"), '{"amount": 3}')
    assert (seen.name, seen.waited, seen.result) == ("Refund", True, "a:3")
    seen = await attempt(partial(refund, account="a"), '{"amount": 3, "account": "b"}')
    assert "account: Extra inputs are not permitted" in seen.error


def test_the_partialmethods_of_a_plugin_are_offered():
    offered = {it.title: (list(it.input_schema["properties"]), it.policy.approval) for it in tools_of(Shop())}
    assert offered == {
        "Refund": (["account", "amount"], True),
        "by_name": (["amount"], True),
        "by_position": (["amount"], True),
    }


@pytest.mark.parametrize("original", [refund, refund_later, Shop().refund, Refunder(), lru_cache(refund)])
def test_marking_again_changes_only_what_it_names_and_only_in_the_copy(original):
    renamed, trusted = tool(name="x")(original), tool(approval=False)(original)
    found = [(it.title, it.policy.approval, it.policy.timeout) for it in tools_of([renamed, trusted, original])]
    assert found == [("x", True, 5), ("Refund", False, 5), ("Refund", True, 5)]
    assert inspect.iscoroutinefunction(renamed) == inspect.iscoroutinefunction(original)


def test_marks_stack_on_a_method():
    class Stacked:
        @tool(approval=True)
        @kernel_function(name="Twice")
        def twice(self, n: Annotated[int, {"description": "How many."}], *, by: int = 2) -> int:
            return n * by

    [made] = tools_of(Stacked())
    assert (made.title, made.policy.approval, Stacked().twice(2)) == ("Twice", True, 4)
    assert made.input_schema["properties"]["n"]["description"] == "How many."


def holders():
    shop, by_name, made = Shop(), {"refund": refund}, Tool.from_function(refund)
    around = KernelFunctionFromMethod(refund)
    return [
        lambda amount: refund("a", amount),
        lambda amount: shop.refund("a", amount),
        lambda amount: by_name["refund"]("a", amount),
        lambda amount, pay=refund: pay("a", amount),
        lambda amounts: [refund("a", it) for it in amounts],
        lambda kernel: made.invoke(kernel),
        lambda kernel: around.invoke(kernel),
        careless(careless(refund)),
        careless(partial(Shop().refund, "a")),
        partial(lambda pay, amount: pay("a", amount), refund),
        tool(name="x")(careless(refund)),
        kernel_function(lambda amount: refund("a", amount)),
    ]


@pytest.mark.filterwarnings("ignore:Default value")
@pytest.mark.parametrize("holder", holders())
def test_a_function_that_holds_one_that_needs_approval_needs_it_too(holder):
    assert tools_of(holder)[0].policy.approval


async def test_a_lambda_around_such_a_function_waits(attempt):
    seen = await attempt(lambda amount: refund("a", amount), '{"amount": 3}')
    assert (seen.waited, seen.result) == (True, "a:3")


def test_other_functions_do_not_wait():
    shop = Shop()

    @tool
    def token_refund():
        return refund("a", 1)

    def countdown(n: int):
        return countdown(n - 1) if n else inspect.getdoc(shop)

    functions = [token_refund, countdown, lambda: token_refund(), tool(approval=False)(careless(refund))]
    assert [it.policy.approval for it in tools_of(functions)] == [False] * 4


def constructed(method, name, *parameters):
    metadata = KernelFunctionMetadata(name=name, description=f"Do {name}.", parameters=parameters, is_prompt=False)
    return KernelFunctionFromMethod.model_construct(metadata=metadata, method=method)


async def test_kernel_functions_around_one_method_keep_their_own_names(attempt):
    async def hand_to(agent: str, quietly: bool = False):
        return agent

    plugin = KernelPlugin("Handoff", functions=[constructed(partial(hand_to, it), f"to_{it}") for it in "AB"])
    seen = await attempt(plugin)
    assert (seen.name, seen.description, seen.fields, seen.result) == ("Handoff-to_B", "Do to_B.", {}, "B")


async def test_a_kernel_function_keeps_its_parameter_metadata(attempt):
    def find(city: Annotated[str, "Old."], unit: str, days, user: str, **more):
        return [city, unit, days, user, more]

    function = constructed(
        find,
        "Find",
        KernelParameterMetadata(name="city", description="New.", type_object=str, is_required=True),
        KernelParameterMetadata(name="unit", schema_data={"enum": ["C", "F"]}, default_value="C"),
        KernelParameterMetadata(name="days", type_="int", is_required=True),
        KernelParameterMetadata(name="user", include_in_function_choices=False),
        KernelParameterMetadata(name="lang", type_object=str, is_required=True),
    )
    seen = await attempt(function, '{"city": "Oslo", "days": 2, "lang": "no"}', values={"user": "u"})
    assert seen.result == ["Oslo", "C", 2, "u", {"lang": "no"}]
    assert seen.fields == {
        "city": {"type": "string", "description": "New."},
        "unit": {"enum": ["C", "F"], "default": "C"},
        "days": {"type": "integer"},
        "lang": {"type": "string"},
    }
    assert "unit: " in (await attempt(function, '{"city": "Oslo", "days": 2, "lang": "no", "unit": "K"}')).error


async def test_a_partial_of_a_generated_function_waits_and_stays_bound(attempt):
    @tool(approval=True)
    def send(**kwargs):
        return kwargs

    send.__kernel_function_parameters__ = [{"name": it, "type_": "str"} for it in ("sender", "text")]
    seen = await attempt(partial(send, sender="me"), '{"text": "hi"}')
    assert (seen.waited, list(seen.fields), seen.result) == (True, ["text"], {"sender": "me", "text": "hi"})


@pytest.mark.parametrize("slots", [False, True])
async def test_a_callable_object_that_holds_a_function_waits_and_does_not_offer_it(attempt, slots):
    @dataclass(slots=slots)
    class ForAnn:
        function: Any

        def __call__(self, amount: int) -> str:
            return self.function("ann", amount)

    done = await attempt(ForAnn(refund), '{"amount": 5}')
    assert (done.waited, done.name, list(done.fields), done.result) == (True, "ForAnn", ["amount"], "ann:5")
