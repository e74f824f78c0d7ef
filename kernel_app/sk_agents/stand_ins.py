"""Stand-ins for agents written for Semantic Kernel."""

from semantic_kernel.agents import Agent as StockAgent
from semantic_kernel.agents import ChatCompletionAgent as StockChatAgent

from kernel_app.agents.agent import Agent
from kernel_app.agents.chat.agent import ChatCompletionAgent
from kernel_app.run.run import Run
from kernel_app.sk.connectors import stock_contents

_SHARED = ("id", "name", "description", "kernel")
_CHAT = (*_SHARED, "instructions", "arguments", "service", "function_choice_behavior", "prompt_template")


class OpaqueAgent(Agent):
    """Runs a stock agent's own turn, inside which there is no approval, budget or resume."""

    kind = "stock"
    origin: StockAgent

    @property
    def writes_freely(self) -> bool:
        return False

    async def speak(self, run: Run) -> None:
        async for item in self.origin.invoke(messages=[*stock_contents(run.transcript.view(self.name))]):
            if item.message.role == "assistant" and item.message.content:
                await run.say(item.message.content)


def stand_in(stock: StockAgent) -> Agent:
    """A chat agent is rebuilt as ours, unless a subclass changed how it is invoked."""
    ways = ("invoke", "invoke_stream", "get_response")
    if all(getattr(type(stock), way) is getattr(StockChatAgent, way) for way in ways):
        return ChatCompletionAgent(origin=stock, **{name: getattr(stock, name) for name in _CHAT})
    return OpaqueAgent(origin=stock, **{name: getattr(stock, name) for name in _SHARED})
