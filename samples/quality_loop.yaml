# A custom agent, written in Python, ends the loop. quality_loop.py also builds this team by hand.
name: quality_loop
description: Rewrites an explanation until a readability check scores it 80.
agents:
  QualityLoop:
    type: loop
    members: [Writer, Checker]
    max_iterations: 4
    exit_loop: false
  Writer:
    instructions: "Explain what the user asks in three short sentences, with short words. {advice?}"
    output_key: draft
  Checker:
    type: quality_loop.py:check
