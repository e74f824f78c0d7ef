"""What is set on an agent or a team after it was made takes effect."""

from pydantic import BaseModel

from kernel_app import HumanAgent, Team


class Score(BaseModel):
    score: int = 0


class Grade(BaseModel):
    grade: str = ""


async def test_an_output_schema_can_be_replaced_after_a_run(scripted, chat_agent):
    scripted.respond(lambda request: "{}")
    judge = chat_agent(output_schema=Score)
    assert (await Team(judge).run("Rate it")).output == Score()
    assert (await Team(judge.model_copy(update={"output_schema": Grade})).run("Rate it")).output == Grade()
    judge.output_schema = Grade
    assert (await Team(judge).run("Rate it")).output == Grade()


async def test_a_persons_choices_can_be_replaced():
    editor = HumanAgent(name="Editor", choices=["keep"])
    editor.choices = ["publish", "drop"]
    assert (await Team(editor).run("A draft")).questions[0].choices == ("publish", "drop")


async def test_global_instructions_can_be_set_on_a_team_and_leave_its_guardrail(scripted, chat_agent):
    scripted.play("hello")
    team = Team(chat_agent(), on_output=str.upper)
    team.global_instructions = "Be brief."
    assert ((await team.run("Hi")).text, scripted.requests[0].system) == ("HELLO", "Be brief.\n\nYou are A.")
