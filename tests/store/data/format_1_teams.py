"""The teams of `format_1_runs.json` and `format_1_recording.json`, which version 0.1.0 wrote by running this file."""

import asyncio
import json
from contextlib import nullcontext
from decimal import Decimal
from pathlib import Path

from kernel_app import ChatCompletionAgent, Kernel, ModelError, Team, agent, tool
from kernel_app.testing import Recording, Reply, ScriptedServer, call

ANSWERS = {"France?": Reply("Paris", delay=0.2), "Japan?": Reply("Tokyo", delay=0.05), "Peru?": "Lima"}
ARGUMENTS = {"publish": {"price": "1.50"}, "Helper": {"request": "Publish it."}}


def model(request):
    if request.tools and request.messages[-1]["role"] != "tool":
        name = request.tools[0]
        return call(name, **ARGUMENTS.get(name, {"messages": "Publish it."} if "-" in name else {}))
    return ANSWERS.get(request.last, "Done.")


def teams(service, effects):
    def send_email() -> str:
        effects.append("email")
        return "sent"

    @tool(approval=True)
    def publish(price: Decimal) -> str:
        effects.append("publish")
        return "published"

    def chat(name, *plugins):
        return ChatCompletionAgent(name=name, instructions=name, plugins=list(plugins))

    async def retries(run):
        worker, publisher = run.agent.sub_agents
        run.state["tries"] = 1
        await run.say((await run.ask("Peru?")).text)
        try:
            await run.delegate(worker)
        except ModelError:
            run.state["tries"] += 1
            await run.delegate(worker)
        for _ in range(2):
            await run.delegate(publisher)
        return f"{run.state['tries']} tries"

    async def gathers(run):
        france, japan = await asyncio.gather(run.ask("France?"), run.ask("Japan?"))
        peru = await run.ask("Peru?")
        for _ in range(2):
            await run.delegate(run.agent.sub_agents[0])
        return f"{france.text} {japan.text} {peru.text}"

    roots = {
        "retries": agent(retries, sub_agents=[chat("Worker", send_email), chat("Publisher", publish)]),
        "gathers": agent(gathers, sub_agents=[chat("Publisher", publish)]),
        "plugin": chat("Boss", chat("Helper", publish)),
        "recorded": chat("Clerk", send_email, publish),
    }
    return {name: Team(root, kernel=Kernel(services=[service])) for name, root in roots.items()}


class Collected(list):
    def __bool__(self):
        return True

    def lock(self, session):
        return nullcontext()

    async def load(self, session, after=0):
        return []

    async def append(self, session, events, **about):
        self.extend(event.to_dict() for event in events)


if __name__ == "__main__":
    with ScriptedServer() as scripted:
        scripted.respond(model)
        scripted.play("Lima", Reply("down", status=503))
        made, runs = teams(scripted.service(), []), {name: Collected() for name in ("retries", "gathers", "plugin")}
        for name, store in runs.items():
            made[name].session(name, store=store).run_sync("go")
        Path(__file__).with_name("format_1_runs.json").write_text(json.dumps(runs) + "\n")
        with Recording(Path(__file__).with_name("format_1_recording.json"), "all") as recording:
            session = recording.attach(made["recorded"]).session()
            for request in ("first", "second"):
                session.run_sync(request)
