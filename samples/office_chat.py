"""The office chat, built by hand in a program that embeds the kernel. Run it with: python office_chat.py

It uses OPENAI_CHAT_MODEL_ID, with OPENAI_BASE_URL and OPENAI_API_KEY, or else the embedded model.
"""

import asyncio
from pathlib import Path

from kernel_app import AgentGroupChat, ChatCompletionAgent, Kernel
from kernel_app_strategies import KernelFunctionSelectionStrategy, KernelFunctionTerminationStrategy, Truncate


async def main() -> None:
    async with Kernel() as kernel:
        kernel.configure_plugin("OfficePlugin", {"calendars": ["office.ics"]}, base_dir=Path(__file__).parent)
        writer = ChatCompletionAgent(
            kernel=kernel,
            name="CopyWriterAgent",
            description="Writes advertising copy, slogans and taglines.",
            instructions="You are a copywriter known for brevity and dry humour. Give exactly one short proposal.",
            examples=["Write a slogan for our new coffee", "I need an ad for these running shoes"],
        )
        secretary = ChatCompletionAgent(
            kernel=kernel,
            name="OfficeSecretaryAgent",
            description="Looks up the schedule, meetings, dates and times.",
            instructions="You are an office secretary. Always call a function for the schedule, the date or the time.",
            examples=["What meetings do I have on Monday?", "Thank you"],
            plugins=["OfficePlugin.GetSchedule", "DateTimePlugin.Now"],
        )
        chat = AgentGroupChat(
            agents=[writer, secretary],
            kernel=kernel,
            selection_strategy=KernelFunctionSelectionStrategy(history_reducer=Truncate(keep=3), fallback=secretary),
            termination_strategy=KernelFunctionTerminationStrategy(
                history_reducer=Truncate(keep=1), maximum_iterations=5, automatic_reset=True
            ),
        )
        for request in ("Write advertising copy for our new phone.", "What is on my schedule tomorrow?"):
            print(f"You: {request}")
            await chat.add_chat_message(request)
            async for reply in chat.invoke():
                print(f"{reply.name}: {reply.content}")


if __name__ == "__main__":
    asyncio.run(main())
