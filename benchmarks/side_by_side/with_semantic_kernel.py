"""Stock Semantic Kernel: `ChatCompletionAgent`, and `AgentGroupChat` under its two prompt strategies."""

from collections.abc import AsyncIterator, Callable, Mapping
from functools import partial
from typing import Any

from semantic_kernel import Kernel
from semantic_kernel.agents import AgentGroupChat, ChatCompletionAgent, ChatHistoryAgentThread
from semantic_kernel.agents.strategies import (
    DefaultTerminationStrategy,
    KernelFunctionSelectionStrategy,
    KernelFunctionTerminationStrategy,
    TerminationStrategy,
)
from semantic_kernel.connectors.ai.open_ai import OpenAIChatCompletion
from semantic_kernel.functions import KernelFunctionFromPrompt, kernel_function
from semantic_kernel.prompt_template import InputVariable, PromptTemplateConfig

from side_by_side import work
from side_by_side.client import client

ROUTE_CALLS, REVIEW_CALLS = 2, 3 * work.TURNS


def _kernel(url: str, model: str, crowded: bool = False) -> Kernel:
    kernel = Kernel()
    kernel.add_service(OpenAIChatCompletion(model, async_client=client(url, crowded)))
    return kernel


def _alone(url: str, model: str, crowded: bool = False) -> ChatCompletionAgent:
    kernel = _kernel(url, model, crowded)
    kernel.add_functions("Weather", [kernel_function(tool) for tool in work.tools()])
    return ChatCompletionAgent(name="Assistant", instructions=work.INSTRUCTIONS, kernel=kernel)


def _prompt(name: str, template: str) -> KernelFunctionFromPrompt:
    """The strategies pass the history as a list, which a template refuses unless it is marked as trusted."""
    history = InputVariable(name="_history_", allow_dangerously_set_content=True)
    config = PromptTemplateConfig(template=template, input_variables=[history])
    return KernelFunctionFromPrompt(name, prompt_template_config=config)


def _group(url: str, members: Mapping[str, str], termination: TerminationStrategy) -> Callable[[], AgentGroupChat]:
    """A chat holds its conversation, so each request gets a new one."""
    kernel = _kernel(url, work.SPEAKER)
    agents = [
        ChatCompletionAgent(name=name, description=about, instructions=work.instructions(name), kernel=kernel)
        for name, about in members.items()
    ]
    selection = KernelFunctionSelectionStrategy(
        function=_prompt("select", "Who speaks next, of {{$_agent_}}?\n{{$_history_}}"),
        kernel=_kernel(url, work.DECIDER),
        result_parser=str,
    )
    return lambda: AgentGroupChat([*agents], termination, selection)


def assistant(url: str, crowded: bool = False, model: str = work.ASSISTANT) -> Callable[[], work.Say]:
    agent = _alone(url, model, crowded)

    async def say(thread: ChatHistoryAgentThread, text: str) -> str:
        return str(await agent.get_response(text, thread=thread))

    return _responder(url, agent) if model == work.RESPONDER else lambda: partial(say, ChatHistoryAgentThread())


def _responder(url: str, like: ChatCompletionAgent) -> Callable[[], work.Say]:
    """With the provider's store off, this agent sends each new message twice, unless its history is kept for it."""
    from semantic_kernel.agents import OpenAIResponsesAgent, ResponsesAgentThread

    fields: dict[str, Any] = {"name": like.name, "instructions": like.instructions, "kernel": like.kernel}
    agent = OpenAIResponsesAgent(ai_model_id=work.RESPONDER, client=client(url), store_enabled=False, **fields)

    async def say(history: list[Any], text: str) -> str:
        async def keep(message: Any) -> None:
            history.append(message)

        history.append(text)
        thread = ResponsesAgentThread(agent.client, previous_response_id="none")
        replies = [it async for it in agent.invoke([*history], thread=thread, on_intermediate_message=keep)]
        history.append(replies[-1].message)
        return str(replies[-1])

    return lambda: partial(say, [])


def talker(url: str) -> work.Stream:
    agent = _alone(url, work.TALKER)
    return lambda text: (item.message.content async for item in agent.invoke_stream(text))


def desk(url: str, team: work.Desk) -> work.Stream:
    """One turn and no judge, since a streamed reply does not reach the history that a judge is shown."""
    new_chat = _group(url, work.described(team), DefaultTerminationStrategy(maximum_iterations=1))

    async def stream(text: str) -> AsyncIterator[str]:
        chat = new_chat()
        await chat.add_chat_message(text)
        async for piece in chat.invoke_stream():
            yield piece.content

    return stream


def studio(url: str) -> work.Say:
    termination = KernelFunctionTerminationStrategy(
        function=_prompt("judge", "Is the work done, yes or no?\n{{$_history_}}"),
        kernel=_kernel(url, work.JUDGE),
        result_parser=lambda result: str(result) == "yes",
    )
    new_chat = _group(url, work.STUDIO, termination)

    async def say(text: str) -> str:
        chat = new_chat()
        await chat.add_chat_message(text)
        return [reply.content async for reply in chat.invoke()][-1]

    return say
