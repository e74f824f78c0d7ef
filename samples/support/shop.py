"""A made-up shop with three orders. It keeps its refunds in the session's state."""

from typing import Annotated

from pydantic import Field

from kernel_app import Run, ToolError, tool

ORDERS = {1001: ("a kettle", 40), 1002: ("headphones", 180), 1003: ("an espresso machine", 600)}


class Shop:
    def _check(self, order: int, amount: int, run: Run) -> str:
        item, paid = self._find(order)
        if amount > (left := paid - run.state.get("refunds", {}).get(str(order), 0)):
            raise ToolError(f"At most ${left} of order {order} can be refunded.")
        return f"Refund ${amount} of the ${paid} paid for {item} (order {order})"

    @tool(name="GetOrder", idempotent=True)
    def get_order(self, order: int) -> str:
        """Look up what was bought in an order, and for how much."""
        item, paid = self._find(order)
        return f"Order {order}: {item}, ${paid}."

    @tool(name="Refund", prepare=_check)
    def refund(self, order: int, amount: Annotated[int, Field(gt=0, description="In dollars")], run: Run) -> str:
        """Pay money back for an order."""
        self._check(order, amount, run)
        refunds = run.state.setdefault("refunds", {})
        refunds[str(order)] = refunds.get(str(order), 0) + amount
        return f"Refunded ${amount} for order {order}."

    def _find(self, order: int) -> tuple[str, int]:
        if order not in ORDERS:
            raise ToolError(f"There is no order {order}. Ask the customer for the number.")
        return ORDERS[order]
