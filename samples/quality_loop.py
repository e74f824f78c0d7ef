"""A loop that a custom agent ends. Run it with: python quality_loop.py "Why is the sky blue?" """

import re
import sys

from kernel_app import ChatCompletionAgent, LoopAgent, Run, agent


async def check(run: Run) -> str:
    """Scores the draft by the share of its words that are short."""
    words = re.findall(r"\w+", run.state["draft"])
    long = [word for word in words if len(word) > 7]
    run.state["score"] = score = round(100 * (len(words) - len(long)) / max(len(words), 1))
    if score >= 80:
        run.escalate()
        return f"Score {score}: good enough."
    run.state["advice"] = f"Do not use these words: {', '.join(long)}."
    return f"Score {score}: too many long words. Write it again."


if __name__ == "__main__":
    writer = ChatCompletionAgent(
        name="Writer",
        instructions="Explain what the user asks in three short sentences, with short words. {advice?}",
        output_key="draft",
    )
    loop = LoopAgent(
        name="QualityLoop", sub_agents=[writer, agent(check, name="Checker")], max_iterations=4, exit_loop=False
    )
    result = loop.session().run_sync(" ".join(sys.argv[1:]) or "Why is the sky blue?")
    print(f"{result.state['draft']}\n\nScore {result.state['score']} ({result.reason})")
