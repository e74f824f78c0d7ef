"""Registers what the core itself offers, as any package would."""

from kernel_app.registry.hooks import Register, hookimpl


@hookimpl
def register_models(register: Register) -> None:
    register("kernel_app.sk.openai_service:OpenAIChatService", "openai")


@hookimpl
def register_agents(register: Register) -> None:
    register("kernel_app.agents.chat.agent:ChatCompletionAgent", "chat")
    register("kernel_app.sk_agents.group_chat:AgentGroupChat", "group_chat")
    register("kernel_app.agents.workflows:SequentialAgent", "sequential")
    register("kernel_app.agents.workflows:LoopAgent", "loop")
    register("kernel_app.agents.fan_out:ParallelAgent", "parallel")
    register("kernel_app.agents.fan_out:MapAgent", "map")
    register("kernel_app.agents.switch:SwitchAgent", "switch")
    register("kernel_app.agents.human:HumanAgent", "human")
