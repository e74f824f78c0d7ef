"""Registers what the core itself offers, as any package would."""

from kernel_app.registry.hooks import Register, hookimpl


@hookimpl
def register_models(register: Register) -> None:
    register("kernel_app.models.openai_service:OpenAIChatService", "openai")


@hookimpl
def register_agents(register: Register) -> None:
    register("kernel_app.agents.chat:ChatCompletionAgent", "chat")
    register("kernel_app.agents.group_chat:AgentGroupChat", "group_chat")
    register("kernel_app.agents.workflows:SequentialAgent", "sequential")
    register("kernel_app.agents.workflows:LoopAgent", "loop")
    register("kernel_app.agents.parallel:ParallelAgent", "parallel")
