from kernel_app import Team
from kernel_app.evals.cases import Case
from kernel_app.evals.runner import evaluate
from kernel_app.testing import call


async def test_a_turn_answers_the_last_ones_question_and_is_scored_on_what_it_adds(scripted, chat_agent):
    scripted.play(call("ask_user", question="Which order?"), "Found A1.")
    cases = [
        Case(text="Refund me", conversation="c", agent="A", function="ask_user", contains=["which order"]),
        Case(text="A1", conversation="c", agent="A", calls=[], contains=["found"]),
    ]
    report = await evaluate(Team(chat_agent(ask_user=True)), cases)
    assert [(it.faults, it.usage.model_calls) for it in report.outcomes] == [([], 1), ([], 1)]
